#include "intercept/work/submission.h"

#include <errno.h>

#include "base/interrupts.h"
#include "compute/claims.h"
#include "compute/mps_exit.h"
#include "link/link.h"
#include "memory/barrier.h"

#define HOLD_POLL (50 * MILLISECOND)

static __thread bool inside;

static bool must_hold(uint32_t gate) {
  return gate_is_closed(gate) && !interrupts_pending() && link_broker_is_beating();
}

/* Returns with the call counted as under way. The gate is read again after that, so that the watcher
 * cannot report "drained" between the two. */
static void wait_for_rank(struct tracked_stream *tracked) {
  bool was_held = false;
  for (;;) {
    uint32_t gate = orders->gate;
    if (!must_hold(gate)) {
      tracked->calls++;
      if (orders->gate == gate && !mps_exit_has_begun()) break;
      tracked->calls--;
      while (mps_exit_has_begun()) nap(SECOND); /* The process is about to die. */
      continue;
    }
    was_held = true;
    interrupts_watch();
    futex_wait(&orders->gate, gate, HOLD_POLL);
  }
  if (was_held) claims_look_now();
}

/* A captured launch gives the GPU no work: it is neither held nor counted. */
static bool is_scheduled(CUstream stream) {
  if (inside || driver_is_borrowed_here() || !link_is_joined()) return false;
  return !(driver_is_reserved() && driver_is_capturing(stream));
}

bool submission_is_paced(CUstream stream) { return orders->in_flight_ns != 0 && is_scheduled(stream); }

/* A thread that waits for rank is outside the barrier, and one that waits for its memory has no claim. */
static CUresult wait_for_turn(struct submission *submission, uint64_t shape) {
  struct tracked_stream *tracked = submission->ref.tracked;
  for (;;) {
    TRY(barrier_await());
    tracked->waiters++;
    if (claims_raise(tracked->device)) {
      interrupts_watch();
      mps_exit_watch();
    }
    uint64_t bound = orders->in_flight_ns;
    if (bound) pacing_wait_for_room(submission->ref, bound);
    wait_for_rank(tracked);
    tracked->waiters--;
    if (barrier_try_enter()) {
      if (bound) submission->paced = pacing_begin(submission->ref, shape, bound);
      return CUDA_SUCCESS;
    }
    tracked->calls--;
  }
}

bool submission_begin(struct submission *submission, CUstream stream, uint64_t shape) {
  int saved_errno = errno;
  submission->paced = (struct paced_call){0};
  submission->ref = is_scheduled(stream) ? streams_find(stream) : (struct stream_ref){0};
  if (submission->ref.tracked) {
    inside = true;
    submission->result = wait_for_turn(submission, shape);
    inside = submission->result == CUDA_SUCCESS;
  } else {
    submission->result = barrier_enter();
  }
  errno = saved_errno;
  return submission->result == CUDA_SUCCESS;
}

bool submission_end(struct submission *submission, CUresult result) {
  struct tracked_stream *tracked = submission->ref.tracked;
  if (tracked) {
    if (submission->paced.bound) pacing_end(submission->ref, &submission->paced, result == CUDA_SUCCESS);
    streams_note_submitted(submission->ref);
    tracked->calls--;
    inside = false;
  }
  submission->result = result;
  bool is_inside = true;
  /* A launch can need memory: for its code, which is loaded lazily, or for its threads' stacks. */
  bool again = result != CUDA_SUCCESS && room_try_again(&submission->room, &submission->result, &is_inside);
  /* The next attempt may wait for a wake, which needs the process's turn to ask. */
  if (again) room_end_wait(&submission->room);
  if (is_inside) barrier_leave();
  return again;
}
