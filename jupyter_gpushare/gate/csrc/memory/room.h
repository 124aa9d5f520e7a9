/* Makes a call that has found the card full wait for room, and try again. */
#pragma once
#include "memory/holdings.h"

/* Zeros, but for the first two. */
struct room_wait {
  struct device *device; /* NULL: the thread's current one. */
  uint64_t size;         /* 0: only the driver knows. */
  unsigned attempts;
  bool has_turn;
};

/* Call from inside the barrier after each attempt; true means that room was made for another. The thread is
 * outside while it waits, so the process may be parked. It is inside again on return, unless `result` has
 * become the error with which it could not get back: then `is_inside` is cleared. */
bool room_try_again(struct room_wait *wait, CUresult *result, bool *is_inside);

/* Gives up the turn to ask before the next attempt. */
void room_end_wait(struct room_wait *wait);

/* Passes the barrier, and makes the call until it succeeds or no more room can be had. */
#define WITH_ROOM(result, for_device, for_size, call)                  \
  do {                                                                 \
    struct room_wait wait_ = {.device = for_device, .size = for_size}; \
    bool is_inside_ = (result = barrier_enter()) == CUDA_SUCCESS;      \
    if (is_inside_) do result = call;                                  \
      while (room_try_again(&wait_, &result, &is_inside_));            \
    if (is_inside_) barrier_leave();                                   \
  } while (0)

/* What idle kernels would give up there. */
uint64_t room_reclaimable(const struct device *device);
