/* Bounds the GPU time that a stream has in flight, so that a closed gate empties the GPU quickly.
 *
 * A call goes in once the work before it is expected to end within the bound. So a stream holds at most the
 * bound and one call, and the GPU does not run dry between long calls. */
#pragma once
#include "compute/streams.h"

struct paced_call {
  uint64_t bound, expected_ns;
  struct marker *timer; /* Set if this call is being timed. */
};

void pacing_wait_for_room(struct stream_ref ref, uint64_t bound);
struct paced_call pacing_begin(struct stream_ref ref, uint64_t shape, uint64_t bound);
void pacing_end(struct stream_ref ref, const struct paced_call *call, bool submitted);
