/* The steps that every way of allocating shares: the cap, the barrier, the wait for room, and the table. */
#pragma once
#include "memory/barrier.h"
#include "memory/blocks.h"
#include "memory/room.h"

/* The thread's device, or NULL if the call is only to be passed on. */
struct device *allocations_device(CUcontext *context);
/* False if that would go over the cap. */
bool allocations_charge(struct device *device, uint64_t size);
/* True if a block that is made now may be one that can move. */
bool allocations_may_move(void);
/* After a plain allocation that was charged for, whether it succeeded or not. */
CUresult allocations_settle(CUresult result, struct device *device, CUcontext context, uint64_t size, uint64_t name);

/* The body of an entry that makes a plain allocation. `name` is read only after `call` has succeeded. */
#define PLAIN_ALLOCATION(device, context, size, name, call)                         \
  CUresult result;                                                                  \
  if (device && !allocations_charge(device, size)) return CUDA_ERROR_OUT_OF_MEMORY; \
  WITH_ROOM(result, device, size, call);                                            \
  return device ? allocations_settle(result, device, context, size, result ? 0 : (uint64_t)(name)) : result;

/* True if the address was a remapped allocation's, and `result` is set. Else the caller must have the driver free
 * it. */
bool allocations_free(CUdeviceptr address, CUresult *result);
/* Frees what had to wait for a capture to end. */
void allocations_sweep(void);
