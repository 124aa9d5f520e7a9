#include "memory/parker.h"

#include <stdio.h>

#include "base/interrupts.h"
#include "base/system.h"
#include "compute/claims.h"
#include "link/link.h"
#include "memory/barrier.h"
#include "memory/contexts.h"
#include "memory/hazards.h"
#include "memory/moves.h"
#include "memory/room.h"

#define DRAIN_LIMIT (5 * SECOND)
#define DRAIN_POLL (200 * MICROSECOND)
#define RETRY_PAUSE (200 * MILLISECOND)
#define ASLEEP (3600 * SECOND)
enum { FAILED_WAKES_TOLERATED = 3 };
enum activity { RESTING, MOVING, ASIDE };

static _Atomic enum activity activity;
static struct order obeyed, parking;
static uint64_t emptied_at;
static _Atomic bool is_draining;
static _Atomic CUresult drained;

/* Its move is 0 if there is none. */
static struct order new_order(void) {
  struct order order = {.generation = link_generation()};
  order.move = orders->move;
  if (order.generation == obeyed.generation && order.move == obeyed.move) order.move = 0;
  return order;
}

static bool is_park(struct order order) { return order.move && move_kind_of(order.move) != MOVE_WAKE; }

static bool is_wake(struct order order) { return move_kind_of(order.move) == MOVE_WAKE; }

static void answer(struct order order, enum move_outcome outcome) {
  obeyed = order;
  holdings_note_move(order, outcome);
}

static bool is_called_off(void) {
  /* Nobody waits for the room any more, and the host RAM that must be left has gone with the orders. */
  if (link_generation() != parking.generation) return true;
  return barrier_has_waiters() && (move_kind_of(parking.move) == MOVE_PARK_IF_IDLE || interrupts_pending());
}

static void *finish_work(void *unused) {
  (void)unused;
  barrier_exempt_thread();
  drained = contexts_finish_work(EVERY_DEVICE);
  is_draining = false;
  return NULL;
}

static bool has_work(void) { return !claims_were_quiet_since(emptied_at); }

static bool is_still_draining(void) { return is_draining; }

static bool ends_in_time(bool (*goes_on)(void), uint64_t deadline) {
  while (goes_on()) {
    if (now_ns() > deadline || is_called_off() || driver_is_reserved()) return false;
    nap(DRAIN_POLL);
  }
  return true;
}

/* Work in flight may be waiting for a call that the barrier holds. So no wait here is the driver's own, which
 * could not be called off. */
static enum move_outcome drain(void) {
  uint64_t deadline = now_ns() + DRAIN_LIMIT;
  bool is_empty = ends_in_time(barrier_has_calls, deadline);
  emptied_at = now_ns();
  bool is_quiet = is_empty && ends_in_time(has_work, deadline);
  if (driver_is_reserved()) return MOVE_CAPTURING;
  if (!is_quiet || is_draining) return MOVE_BUSY;
  is_draining = true;
  if (!start_thread(finish_work, "gpushare-drain")) {
    is_draining = false;
    return MOVE_FAILED;
  }
  if (!ends_in_time(is_still_draining, deadline) || drained == CUDA_ERROR_NOT_READY) return MOVE_BUSY;
  return drained == CUDA_SUCCESS ? MOVE_DONE : MOVE_FAILED;
}

static bool is_unsafe(enum move_kind kind) {
  return holdings_hazards() & (HAZARD_BYPASS | (kind == MOVE_PARK_AS_ASKED ? 0 : HAZARD_NCCL | HAZARD_SHARING));
}

static enum move_outcome park(struct order order) {
  enum move_kind kind = move_kind_of(order.move);
  if (barrier_park_state() == PARK_STATE_AWAY) return MOVE_DONE;
  if (!cuda.can_remap) return MOVE_NOTHING;
  hazards_look_for_bypasses();
  if (is_unsafe(kind)) return MOVE_UNSAFE;
  if (driver_is_reserved()) return MOVE_CAPTURING;
  if (kind == MOVE_PARK_IF_IDLE && claims_any()) return MOVE_BUSY;
  enum activity resting = RESTING;
  if (!atomic_compare_exchange_strong(&activity, &resting, MOVING)) return MOVE_BUSY;
  parking = order;
  barrier_set_park_state(PARK_STATE_LEAVING);
  enum move_outcome outcome = drain();
  if (outcome == MOVE_DONE) outcome = is_unsafe(kind) ? MOVE_UNSAFE : moves_out(is_called_off);
  barrier_set_park_state(outcome == MOVE_DONE ? PARK_STATE_AWAY : PARK_STATE_HERE);
  activity = RESTING;
  return outcome;
}

static bool wake_is_wanted(void) {
  struct order order = new_order();
  if (is_park(order)) answer(order, MOVE_DONE);
  return activity != ASIDE && !barrier_has_ended() && (barrier_has_waiters() || is_wake(order));
}

static CUresult attempt_wake(void) {
  barrier_set_park_state(PARK_STATE_RETURNING);
  CUresult result = moves_in();
  barrier_set_park_state(result == CUDA_SUCCESS ? PARK_STATE_HERE : PARK_STATE_AWAY);
  /* Called off by a context's ending elsewhere: worth another try, as a lack of room is. */
  return result == CUDA_ERROR_NOT_READY ? CUDA_ERROR_OUT_OF_MEMORY : result;
}

static void wake(void) {
  enum activity resting = RESTING;
  if (!atomic_compare_exchange_strong(&activity, &resting, MOVING)) return;
  CUresult result;
  unsigned failures = 0;
  while ((result = room_for_wake(attempt_wake, wake_is_wanted)) != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY &&
         ++failures < FAILED_WAKES_TOLERATED)
    nap(RETRY_PAUSE);
  if (failures == FAILED_WAKES_TOLERATED) {
    (void)dprintf(STDERR_FILENO, "gpushare: The driver failed a wake with error %d. The memory stays parked.\n",
                  result);
    barrier_fail_waiters(result);
    struct order order = new_order();
    if (order.move) answer(order, MOVE_FAILED);
    nap(RETRY_PAUSE);
  }
  activity = RESTING;
}

static void *serve(void *unused) {
  (void)unused;
  barrier_exempt_thread();
  for (;;) {
    uint32_t nudges = link_nudges();
    struct order order = new_order();
    bool is_away = barrier_park_state() == PARK_STATE_AWAY;
    if (order.move && !is_park(order) && !is_away) {
      answer(order, MOVE_DONE);
      continue;
    }
    /* After a wake has been answered, and before a park, since they count against host RAM. */
    moves_discard_copies();
    if (is_park(order)) answer(order, park(order));
    else if (is_away && wake_is_wanted()) wake();
    else link_await_nudge(nudges, ASLEEP);
  }
  return NULL;
}

bool parker_start(void) { return start_thread(serve, "gpushare-park"); }

bool parker_stand_aside(void) {
  enum activity resting = RESTING;
  return atomic_compare_exchange_strong(&activity, &resting, ASIDE);
}

void parker_resume(void) {
  enum activity aside = ASIDE;
  if (atomic_compare_exchange_strong(&activity, &aside, RESTING)) link_nudge();
}

void parker_after_fork(void) {
  activity = RESTING;
  is_draining = false;
  moves_after_fork();
}
