/* A marker is an event that follows a batch of one stream's work. Together they tell how much is in flight. */
#pragma once
#include "base/driver.h"

struct marker {
  struct marker *next;
  CUevent plain;        /* Ends an untimed batch: the cheaper kind of event. */
  CUevent began, ended; /* Bracket the one call that a timed marker measures. */
  uint64_t timed_key;   /* That call's key; 0 for an untimed batch. */
  uint64_t expected_ns;
};

/* Guarded by the tracked stream's lock. Everything that touches an event needs the driver borrowed. */
struct markers {
  struct marker *oldest, *newest, *spare;
  uint64_t marked_ns, unmarked_ns; /* The expected time of the work before and after the newest marker. */
  uint64_t oldest_since;           /* About when the oldest batch began to run. */
  uint64_t last_timed_ns;          /* What the last timed call took. */
  uint64_t previous_shape;
  unsigned calls_to_time;            /* Estimates are in doubt: time this many calls, whatever they are. */
  unsigned timeouts, calls_let_past; /* Both concern the oldest marker. */
};

struct marker *markers_take(struct markers *markers);
void markers_put_back(struct markers *markers, struct marker *marker);
/* The marker now stands for all the unmarked work. */
void markers_append(struct markers *markers, struct marker *marker);
/* Drops the markers whose work is done, and learns from the timed ones. */
void markers_retire(struct markers *markers);
uint64_t markers_remaining_ns(const struct markers *markers, uint64_t now);
void markers_clear(struct markers *markers, bool events_exist);
