/* The calls for memory pools, and for allocating and freeing in a stream's order. */
#include "intercept/entries.h"
#include "link/link.h"
#include "memory/allocations.h"
#include "memory/cap.h"
#include "memory/pools.h"

/* The leading fields of CUmemPoolProps. */
struct pool_properties {
  int type, handle_types;
  struct location location;
};

/* CUDA_MEM_ALLOC_NODE_PARAMS. */
struct node_parameters {
  union {
    struct pool_properties pool;
    uint64_t whole[11];
  };
  const void *accesses;
  size_t access_count, size;
};

ENTRY(cuMemPoolCreate, cuMemPoolCreate, 11020, false, (CUmemoryPool * handle, const struct pool_properties *properties),
      TRY(real(handle, properties));
      pools_note_created(*handle, properties->location);
      return CUDA_SUCCESS;)

ENTRY(cuMemPoolDestroy, cuMemPoolDestroy, 11020, false, (CUmemoryPool handle),
      pools_forget(handle);
      return real(handle);)

/* A pool grows in large steps, so only afterwards is it known whether the card has given too much. */
static CUresult keep_if_within_cap(CUresult result, const struct device *device, const CUdeviceptr *address,
                                   CUstream stream) {
  if (result != CUDA_SUCCESS || !*address || !cuda.free_in || allocations_fit_pools(device)) return result;
  (void)cuda.free_in(*address, stream); /* It has just been allocated there. */
  (void)allocations_fit_pools(device);
  return CUDA_ERROR_OUT_OF_MEMORY;
}

/* Its spare memory is used first, so the pool is not trimmed beforehand. */
#define POOL_ALLOCATION(pool, arguments)                                                                         \
  CUresult result;                                                                                               \
  struct block draft = {.device = pools_use(pool), .size = size, .charged = rounded_up(size, ALIGNMENT)};        \
  if (!draft.device) return real arguments;                                                                      \
  if (!cap_charge(draft.device, draft.charged)) return CUDA_ERROR_OUT_OF_MEMORY;                                 \
  WITH_ROOM_FOR(result, real arguments, .device = draft.device, .size = size, .is_pooled = true);                \
  result = keep_if_within_cap(result, draft.device, address, explicit_stream(entry, stream));                    \
  return allocations_settle(result, draft, result ? 0 : *address);

STREAM_ENTRY(cuMemAllocAsync, _ptsz, cuMemAllocAsync, 11020, (CUdeviceptr * address, size_t size, CUstream stream),
             POOL_ALLOCATION(NULL, (address, size, stream)))

STREAM_ENTRY(cuMemAllocFromPoolAsync, _ptsz, cuMemAllocFromPoolAsync, 11020,
             (CUdeviceptr * address, size_t size, CUmemoryPool pool, CUstream stream),
             POOL_ALLOCATION(pool, (address, size, pool, stream)))

STREAM_ENTRY(cuMemFreeAsync, _ptsz, cuMemFreeAsync, 11020, (CUdeviceptr address, CUstream stream),
             CUresult result;
             return allocations_free(address, &result) ? result : real(address, stream);)

/* A graph holds this memory only while it runs, so it is checked against the cap and not charged. */
ENTRY(cuGraphAddMemAllocNode, cuGraphAddMemAllocNode, 11040, false,
      (void *node, void *graph, const void *after, size_t count, struct node_parameters *parameters),
      bool is_capped = parameters && parameters->pool.location.type == LOCATION_DEVICE && link_is_joined();
      const struct device *device = is_capped ? holdings_device(parameters->pool.location.id) : NULL;
      if (device && parameters->size > cap_left(device)) return CUDA_ERROR_OUT_OF_MEMORY;
      return real(node, graph, after, count, parameters);)
