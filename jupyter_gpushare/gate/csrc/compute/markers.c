#include "compute/markers.h"

#include <stdlib.h>

#include "base/system.h"
#include "compute/estimates.h"

struct marker *markers_take(struct markers *markers) {
  struct marker *marker = markers->spare;
  if (!marker) return calloc(1, sizeof *marker);
  markers->spare = marker->next;
  marker->timed_key = 0;
  return marker;
}

void markers_put_back(struct markers *markers, struct marker *marker) {
  marker->next = markers->spare;
  markers->spare = marker;
}

void markers_append(struct markers *markers, struct marker *marker) {
  marker->next = NULL;
  marker->expected_ns = markers->unmarked_ns;
  markers->marked_ns += markers->unmarked_ns;
  markers->unmarked_ns = 0;
  if (markers->oldest) {
    markers->newest->next = marker;
  } else {
    markers->oldest = marker;
    markers->oldest_since = now_ns();
  }
  markers->newest = marker;
}

void markers_retire(struct markers *markers) {
  struct marker *marker;
  while ((marker = markers->oldest) &&
         driver.event_query(marker->timed_key ? marker->ended : marker->plain) != CUDA_ERROR_NOT_READY) {
    float milliseconds;
    if (marker->timed_key && driver.event_elapsed(&milliseconds, marker->began, marker->ended) == CUDA_SUCCESS &&
        milliseconds >= 0) {
      markers->last_timed_ns = (uint64_t)(milliseconds * (float)MILLISECOND);
      estimates_learn(marker->timed_key, markers->last_timed_ns);
    }
    markers->oldest = marker->next;
    markers->marked_ns -= marker->expected_ns;
    markers->oldest_since = now_ns();
    markers->timeouts = markers->calls_let_past = 0;
    markers_put_back(markers, marker);
  }
}

uint64_t markers_remaining_ns(const struct markers *markers, uint64_t now) {
  if (!markers->oldest) return 0;
  uint64_t done = smaller(now - markers->oldest_since, markers->oldest->expected_ns);
  return markers->marked_ns + markers->unmarked_ns - done;
}

static void free_list(struct marker *marker, bool events_exist) {
  while (marker) {
    struct marker *next = marker->next;
    if (events_exist) {
      driver_discard(&marker->plain);
      driver_discard(&marker->began);
      driver_discard(&marker->ended);
    }
    free(marker);
    marker = next;
  }
}

void markers_clear(struct markers *markers, bool events_exist) {
  free_list(markers->oldest, events_exist);
  free_list(markers->spare, events_exist);
  *markers = (struct markers){0};
}
