#include "memory/room.h"

#include <errno.h>
#include <string.h>

#include "base/interrupts.h"
#include "base/system.h"
#include "link/link.h"
#include "memory/barrier.h"
#include "memory/contexts.h"
#include "memory/demands.h"

#define FIRST_GUESS (32 * MEBIBYTE)
enum { MOST_ATTEMPTS = 7 };

static bool allocation_is_wanted(void) {
  interrupts_watch();
  return !interrupts_pending() && barrier_park_state() != PARK_STATE_AWAY && link_is_joined();
}

static bool await_room(struct room_wait *wait) {
  uint64_t margin = wait->attempts ? FIRST_MARGIN << wait->attempts : 0;
  uint64_t needed = wait->size ? wait->size + margin : FIRST_GUESS << wait->attempts;
  if (wait->attempts++ >= MOST_ATTEMPTS || needed > wait->device->total) return false;
  if (!wait->has_turn && !(wait->has_turn = demands_take_turn(allocation_is_wanted))) return false;
  for (;;) {
    demands_measure(wait->device, needed);
    demands_make((struct demand){.kind = wait->size ? DEMAND_ALLOCATION : DEMAND_DRIVER});
    int reply = demands_await_reply(allocation_is_wanted);
    if (reply == REPLY_AGAIN) continue;
    if (reply != UNANSWERED) return reply == REPLY_GO;
    if (wait->device->free != UNKNOWN_MEMORY && wait->device->free >= needed) return true;
    if (!demands_may_wait_for_a_broker()) return false;
    nap(UNAIDED_POLL);
  }
}

void room_end_wait(struct room_wait *wait) {
  if (wait->has_turn) demands_end_turn();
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

uint64_t room_reclaimable(const struct device *device) {
  for (unsigned index = 0; index < MAX_DEVICES; index++)
    if (memcmp(orders->reclaimable[index].uuid, device->uuid, UUID_BYTES) == 0) return orders->reclaimable[index].bytes;
  return 0;
}
