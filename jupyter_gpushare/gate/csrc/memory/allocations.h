/* The steps that every way of allocating shares: the cap, the barrier, the wait for room, and the table. */
#pragma once
#include "memory/barrier.h"
#include "memory/blocks.h"
#include "memory/cap.h"
#include "memory/room.h"

/* The thread's device, or NULL if the call is only to be passed on. */
struct device *allocations_device(CUcontext *context);
/* False if that would go over the cap. */
bool allocations_charge(struct device *device, uint64_t size);
/* True if a block that is made now may be one that can move. */
bool allocations_may_move(void);
/* What pools have reserved and are not using is not charged, but has to fit under the cap too. This trims them if
 * need be, and is false if that is not enough. */
bool allocations_fit_pools(const struct device *device);
/* After a plain allocation that was charged for, whether it succeeded or not. */
CUresult allocations_settle(CUresult result, struct block draft, uint64_t name);

/* The body of an entry that makes a plain allocation. `name` is read only after `call` has succeeded. */
#define PLAIN_ALLOCATION(on, in, bytes, name, call)                                              \
  CUresult result;                                                                               \
  struct block draft = {.device = on, .context = in, .size = bytes, .charged = cap_cost(bytes)}; \
  if (on && !allocations_charge(on, draft.charged)) return CUDA_ERROR_OUT_OF_MEMORY;             \
  WITH_ROOM(result, on, bytes, call);                                                            \
  return on ? allocations_settle(result, draft, result ? 0 : (uint64_t)(name)) : result;

/* True if the address was a remapped allocation's, and `result` is set. Else the caller must have the driver free
 * it. */
bool allocations_free(CUdeviceptr address, CUresult *result);
/* Frees what had to wait for a capture to end. */
void allocations_sweep(void);
