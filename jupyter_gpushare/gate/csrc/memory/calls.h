/* The driver's memory calls that the gate makes for itself. */
#pragma once
#include "base/driver.h"

typedef uint64_t CUmemHandle;
typedef void *CUmemoryPool;

enum { LOCATION_DEVICE = 1, ALLOCATION_PINNED = 1, ACCESS_READ = 1, ACCESS_READ_WRITE = 3 };
enum { LIMIT_STACK_SIZE = 0 };
enum { HANDLE_TYPE_FILE = 1 };
enum { DEVICE_MEMORY = 2, UNIFIED_MEMORY = 4 };
enum {
  POINTER_CONTEXT = 1,
  POINTER_MEMORY_TYPE = 2,
  POINTER_ORDINAL = 9,
  POINTER_SUITS_LEGACY_IPC = 10,
  POINTER_RANGE_SIZE = 12,
};

struct location {
  int type, id;
};

struct access {
  struct location location;
  int flags;
};

/* CUmemAllocationProp. */
struct properties {
  int type, handle_types;
  struct location location;
  void *for_windows;
  uint8_t compression, for_rdma;
  uint16_t usage;
  uint8_t reserved[4];
};

/* CUDA_MEMCPY2D. */
struct copy_2d {
  struct copy_2d_end {
    size_t x, y;
    int type;
    void *host;
    CUdeviceptr address;
    CUarray array;
    size_t pitch;
  } from, to;
  size_t width, height;
};

/* CUDA_MEMCPY3D_PEER, and CUDA_MEMCPY3D, which leaves the contexts empty. */
struct copy_3d {
  struct copy_3d_end {
    size_t x, y, z, level;
    int type;
    void *host;
    CUdeviceptr address;
    CUarray array;
    CUcontext context;
    size_t pitch, height;
  } from, to;
  size_t width, height, depth;
};

#define REMAPPING_CALLS(X)                                                                    \
  X(granularity, "cuMemGetAllocationGranularity", (size_t *, const struct properties *, int)) \
  X(reserve, "cuMemAddressReserve", (CUdeviceptr *, size_t, size_t, CUdeviceptr, uint64_t))   \
  X(unreserve, "cuMemAddressFree", (CUdeviceptr, size_t))                                     \
  X(create, "cuMemCreate", (CUmemHandle *, size_t, const struct properties *, uint64_t))      \
  X(release, "cuMemRelease", (CUmemHandle))                                                   \
  X(map, "cuMemMap", (CUdeviceptr, size_t, size_t, CUmemHandle, uint64_t))                    \
  X(unmap, "cuMemUnmap", (CUdeviceptr, size_t))                                               \
  X(set_access, "cuMemSetAccess", (CUdeviceptr, size_t, const struct access *, size_t))       \
  X(attribute, "cuDeviceGetAttribute", (int *, int, CUdevice))                                \
  X(device_count, "cuDeviceGetCount", (int *))                                                \
  X(describe, "cuPointerGetAttributes", (unsigned, int *, void **, CUdeviceptr))              \
  X(synchronize, "cuCtxSynchronize", (void))                                                  \
  X(retain_primary, "cuDevicePrimaryCtxRetain", (CUcontext *, CUdevice))                      \
  X(release_primary, "cuDevicePrimaryCtxRelease", (CUdevice))                                 \
  X(pin, "cuMemHostAlloc", (void **, size_t, unsigned))                                       \
  X(stream_create, "cuStreamCreate", (CUstream *, unsigned))                                  \
  X(stream_wait, "cuStreamSynchronize", (CUstream))                                           \
  X(copy_across, "cuMemcpyPeer", (CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t))    \
  X(copy_across_in, "cuMemcpyPeerAsync",                                                      \
    (CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t, CUstream))                       \
  X(copy_3d_across, "cuMemcpy3DPeer", (const struct copy_3d *))                               \
  X(copy_3d_across_in, "cuMemcpy3DPeerAsync", (const struct copy_3d *, CUstream))             \
  X(copy_out, "cuMemcpyDtoHAsync_v2", (void *, CUdeviceptr, size_t, CUstream))                \
  X(copy_in, "cuMemcpyHtoDAsync_v2", (CUdeviceptr, const void *, size_t, CUstream))

/* Each of these may be missing. */
#define OPTIONAL_CALLS(X)                                                     \
  X(total, "cuDeviceTotalMem_v2", (size_t *, CUdevice))                       \
  X(info, "cuMemGetInfo_v2", (size_t *, size_t *))                            \
  X(get_limit, "cuCtxGetLimit", (size_t *, int))                              \
  X(set_limit, "cuCtxSetLimit", (int, size_t))                                \
  X(export_file, "cuMemExportToShareableHandle",                              \
    (int *, CUmemHandle, int, uint64_t))                                      \
  X(import_file, "cuMemImportFromShareableHandle",                            \
    (CUmemHandle *, intptr_t, int))                                           \
  X(free_in, "cuMemFreeAsync", (CUdeviceptr, CUstream))                   \
  X(current_pool, "cuDeviceGetMemPool", (CUmemoryPool *, CUdevice))           \
  X(pool_attribute, "cuMemPoolGetAttribute", (CUmemoryPool, int, void *))     \
  X(trim_pool, "cuMemPoolTrimTo", (CUmemoryPool, size_t))

extern struct memory_calls {
  REMAPPING_CALLS(DECLARE_CALL)
  OPTIONAL_CALLS(DECLARE_CALL)
  bool can_remap;
} cuda;

void calls_resolve(void);

#define MEBIBYTE ((uint64_t)1 << 20)

static inline uint64_t rounded_up(uint64_t size, uint64_t step) { return (size + step - 1) / step * step; }

static inline uint64_t less_by(uint64_t amount, uint64_t taken) { return amount > taken ? amount - taken : 0; }
