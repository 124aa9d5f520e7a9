#include "memory/room.h"

#include <errno.h>
#include <string.h>

#include "base/interrupts.h"
#include "base/system.h"
#include "link/link.h"
#include "memory/barrier.h"
#include "memory/blocks.h"
#include "memory/contexts.h"

#define ANSWER_POLL (50 * MILLISECOND)
#define TURN_POLL (5 * MILLISECOND)
#define UNAIDED_POLL (100 * MILLISECOND)
/* Time for a new broker to start on a loaded host, and for another if that one dies. After one such wait in
 * vain, allocations fail at once for a while, or until one is heard. */
#define SILENCE_LIMIT (10 * SECOND)
#define SILENCE_REMEMBERED (60 * SECOND)
/* Brokers that keep dying before they answer must not hold an allocation for ever. */
#define RELAPSES_LIMIT (60 * SECOND)
#define NOTICE_AFTER (2 * SECOND)
/* The driver needs some room of its own, and does not say how much. So each attempt asks for more. */
#define FIRST_MARGIN (2 * MEBIBYTE)
#define FIRST_GUESS (32 * MEBIBYTE)
enum { MOST_ATTEMPTS = 7, WAKE_MARGINS = 5, UNANSWERED = 0, ABANDONED = -1 };

static _Atomic bool turn_taken;
static _Atomic uint64_t gave_up_at, heard_at;
static struct { /* Belongs to whoever has the turn. */
  uint32_t serial, episode;
  uint64_t began;
  bool has_spoken;
} asked;

static bool take_turn(bool (*is_wanted)(void)) {
  while (atomic_exchange(&turn_taken, true)) {
    if (!is_wanted()) return false;
    nap(TURN_POLL);
  }
  asked.episode++;
  asked.began = now_ns();
  asked.has_spoken = false;
  return true;
}

static void end_turn(void) {
  holdings_note_demand(0, asked.episode, DEMAND_ALLOCATION);
  for (CUdevice ordinal = 0; ordinal < MAX_DEVICES; ordinal++)
    if (holdings_device_in_use(ordinal)) holdings_device_in_use(ordinal)->needed = 0;
  turn_taken = false;
}

static void measure(struct device *device, uint64_t needed) {
  size_t available, total;
  CUcontext popped;
  device->needed = needed;
  device->free = UNKNOWN_MEMORY;
  blocks_lock();
  CUcontext context = needed && cuda.info && !barrier_has_ended() ? contexts_any_on(device) : NULL;
  if (context && driver.push_context(context) == CUDA_SUCCESS) {
    int capture_mode = driver_relax_capture_mode();
    if (cuda.info(&available, &total) == CUDA_SUCCESS) device->free = available;
    driver_restore_capture_mode(capture_mode);
    (void)driver.pop_context(&popped); /* It has just been pushed. */
  }
  blocks_unlock();
}

/* A kernel's own process has Python to say more. */
static void mention_wait(void) {
  if (asked.has_spoken || link_is_in_kernel() || now_ns() - asked.began < NOTICE_AFTER) return;
  asked.has_spoken = true;
  complain("gpushare: Waiting for GPU memory. `jupyter gpushare status` shows who holds it.\n");
}

static int ask(enum demand_kind kind, bool (*is_wanted)(void)) {
  asked.serial = asked.serial % MOST_DEMANDS + 1;
  holdings_note_demand(asked.serial, asked.episode, kind);
  for (;;) {
    uint32_t nudges = link_nudges(), answer = orders->reply;
    mention_wait();
    if (!is_wanted()) return ABANDONED;
    if (answer >> REPLY_BITS == asked.serial) {
      int reply = answer % (1u << REPLY_BITS);
      if (reply != REPLY_CANCELLED) return reply;
      /* Just as if the user had interrupted. The broker waits for the demand to end. */
      if (kill(getpid(), SIGINT) == 0) nap(ANSWER_POLL);
      return REPLY_AGAIN;
    }
    if (!link_broker_is_beating()) return UNANSWERED;
    heard_at = now_ns();
    link_await_nudge(nudges, ANSWER_POLL);
  }
}

static bool allocation_is_wanted(void) {
  interrupts_watch();
  return !interrupts_pending() && barrier_park_state() != PARK_STATE_AWAY && link_is_joined();
}

static bool is_worth_waiting_for_a_broker(struct room_wait *wait) {
  uint64_t now = now_ns();
  if (gave_up_at > heard_at && now - gave_up_at < SILENCE_REMEMBERED) return false;
  bool is_new_silence = wait->silent_since < heard_at && now - asked.began < RELAPSES_LIMIT;
  if (!wait->silent_since || is_new_silence) wait->silent_since = now;
  if (now - wait->silent_since < SILENCE_LIMIT) return true;
  gave_up_at = now;
  complain("gpushare: The GPU is full, and no broker answers to make room. Run `jupyter gpushare doctor`.\n");
  return false;
}

static bool await_room(struct room_wait *wait) {
  uint64_t margin = wait->attempts ? FIRST_MARGIN << wait->attempts : 0;
  uint64_t needed = wait->size ? wait->size + margin : FIRST_GUESS << wait->attempts;
  if (wait->attempts++ >= MOST_ATTEMPTS || needed > wait->device->total) return false;
  if (!wait->has_turn && !(wait->has_turn = take_turn(allocation_is_wanted))) return false;
  for (;;) {
    measure(wait->device, needed);
    int reply = ask(wait->size ? DEMAND_ALLOCATION : DEMAND_DRIVER, allocation_is_wanted);
    if (reply == REPLY_AGAIN) continue;
    if (reply != UNANSWERED) return reply == REPLY_GO;
    if (wait->device->free != UNKNOWN_MEMORY && wait->device->free >= needed) return true;
    if (!is_worth_waiting_for_a_broker(wait)) return false;
    nap(UNAIDED_POLL);
  }
}

void room_end_wait(struct room_wait *wait) {
  if (wait->has_turn) end_turn();
  wait->has_turn = false;
}

static bool can_wait(struct room_wait *wait) {
  CUcontext context;
  if (barrier_is_nested() || driver_is_borrowed_here() || !link_is_joined()) return false;
  /* Any call but an allocation has spoilt an open capture by failing. */
  if (!wait->size && driver_is_reserved()) return false;
  return wait->device || (wait->device = contexts_current(&context));
}

bool room_try_again(struct room_wait *wait, CUresult *result, bool *is_inside) {
  if (*result != CUDA_ERROR_OUT_OF_MEMORY || !can_wait(wait)) {
    room_end_wait(wait);
    return false;
  }
  int saved_errno = errno;
  barrier_leave();
  bool has_room = await_room(wait);
  /* Parked meanwhile, to let another through. The wake needs the turn, and afterwards all starts anew. */
  bool was_parked = barrier_park_state() >= PARK_STATE_AWAY;
  if (!has_room || !barrier_try_enter()) {
    room_end_wait(wait);
    CUresult entered = barrier_enter();
    if (entered != CUDA_SUCCESS) *result = entered;
    *is_inside = entered == CUDA_SUCCESS;
    if (was_parked) wait->attempts = 0;
  }
  errno = saved_errno;
  return *is_inside && (has_room || (was_parked && !interrupts_pending()));
}

/* False if it is known not to fit. */
static bool measure_wake(uint64_t margin, bool *needs_any) {
  bool may_fit = true;
  *needs_any = false;
  for (CUdevice ordinal = 0; ordinal < MAX_DEVICES; ordinal++) {
    struct device *device = holdings_device_in_use(ordinal);
    if (!device) continue;
    measure(device, device->parked ? device->parked + margin : 0);
    *needs_any |= device->needed != 0;
    may_fit &= device->free >= device->needed;
  }
  return may_fit;
}

CUresult room_for_wake(CUresult (*attempt)(void), bool (*is_wanted)(void)) {
  CUresult result = CUDA_ERROR_NOT_READY;
  if (!take_turn(is_wanted)) return result;
  for (unsigned failures = 0; result == CUDA_ERROR_NOT_READY;) {
    bool needs_any;
    unsigned step = failures % WAKE_MARGINS;
    bool may_fit = measure_wake(step ? FIRST_MARGIN << step : 0, &needs_any);
    int reply = needs_any ? ask(DEMAND_WAKE, is_wanted) : REPLY_GO;
    if (reply == ABANDONED) break;
    if (reply == REPLY_AGAIN) continue;
    if (reply == REPLY_GO || (reply == UNANSWERED && may_fit)) {
      if ((result = attempt()) != CUDA_ERROR_OUT_OF_MEMORY) break;
      result = CUDA_ERROR_NOT_READY;
    }
    if (reply != UNANSWERED || may_fit || step) failures++;
    nap(UNAIDED_POLL);
  }
  end_turn();
  return result;
}

uint64_t room_reclaimable(const struct device *device) {
  for (unsigned index = 0; index < MAX_DEVICES; index++)
    if (memcmp(orders->reclaimable[index].uuid, device->uuid, UUID_BYTES) == 0) return orders->reclaimable[index].bytes;
  return 0;
}

void room_after_fork(void) {
  turn_taken = false;
  gave_up_at = 0;
}
