#include "intercept/lifetimes.h"

#include <stdio.h>

#include "base/interrupts.h"
#include "base/system.h"
#include "compute/captures.h"
#include "compute/streams.h"
#include "compute/waits.h"
#include "intercept/entries.h"
#include "link/link.h"
#include "link/placement.h"
#include "link/self_join.h"
#include "memory/barrier.h"
#include "memory/blocks.h"
#include "memory/contexts.h"
#include "memory/demands.h"
#include "memory/hazards.h"
#include "memory/room.h"

enum { ATTRIBUTE_MPS_ENABLED = 133 };

/* A child has nobody else to tell it. */
static void warn_if_mps_is_missing(void) {
  static atomic_flag checked = ATOMIC_FLAG_INIT;
  CUresult (*attribute)(int *, int, CUdevice) = driver_symbol("cuDeviceGetAttribute");
  int enabled = 1;
  if (!link_is_mps_client() || atomic_flag_test_and_set(&checked)) return;
  if (attribute && attribute(&enabled, ATTRIBUTE_MPS_ENABLED, 0) == CUDA_SUCCESS && !enabled)
    (void)fputs("gpushare: This process was to use MPS, but CUDA found no daemon. It runs without MPS's limits, "
                "and may be on another GPU.\n", stderr);
}

ENTRY(cuInit, cuInit, 2000, false, (unsigned flags),
      bool may_start = self_join_begin();
      placement_before_init();
      CUresult result = may_start ? real(flags) : CUDA_ERROR_DEVICE_UNAVAILABLE;
      self_join_end();
      if (result == CUDA_SUCCESS) placement_after_init();
      hazards_note_if_jpeg_starts();
      /* A child makes itself known here. */
      if (result == CUDA_SUCCESS && link_is_joined()) warn_if_mps_is_missing();
      return result;)

static CUresult destroy_stream(CUresult (*real)(CUstream), CUstream stream) {
  streams_close(stream);
  CUresult result = real(stream);
  if (result == CUDA_SUCCESS) captures_forget_stream(stream);
  return result;
}

ENTRY(cuStreamDestroy, cuStreamDestroy, 2000, false, (CUstream stream), return destroy_stream(real, stream);)
ENTRY(cuStreamDestroy_v2, cuStreamDestroy, 4000, false, (CUstream stream), return destroy_stream(real, stream);)

/* Contexts end rarely, and a handle does not always say which one is meant, so every tracked stream is given up.
 * The next launch tracks its stream again. The driver waits for queued work, and no park can let go of that now. */
#define END_CONTEXT(symbol, base_name, since, type, forget) \
  ENTRY(symbol, base_name, since, false, (type which),      \
        waits_release();                                    \
        blocks_lock(); /* Not during a move. */             \
        driver_reserve();                                   \
        streams_abandon_all();                              \
        CUresult result = real(which);                      \
        if (result == CUDA_SUCCESS) forget(which);          \
        driver_release();                                   \
        blocks_unlock();                                    \
        waits_restore();                                    \
        return result;)

/* Which context has ended, or whether any has, cannot be told. So only a primary one can still be waited for. */
static void lose_track(void *unused) {
  (void)unused;
  holdings_note_hazards(HAZARD_BYPASS);
  contexts_lose_track();
}

END_CONTEXT(cuCtxDestroy, cuCtxDestroy, 2000, CUcontext, contexts_forget)
END_CONTEXT(cuCtxDestroy_v2, cuCtxDestroy, 4000, CUcontext, contexts_forget)
END_CONTEXT(cuCtxDetach, cuCtxDetach, 2000, CUcontext, lose_track)
END_CONTEXT(cuGreenCtxDestroy, cuGreenCtxDestroy, 12040, void *, lose_track)
END_CONTEXT(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset, 7000, CUdevice, contexts_forget_primary)
END_CONTEXT(cuDevicePrimaryCtxReset_v2, cuDevicePrimaryCtxReset, 11000, CUdevice, contexts_forget_primary)

static bool is_barred(void) {
  if (!link_is_joined() || !orders->is_barred || !link_broker_is_beating()) return false;
  demands_mention_limit();
  return true;
}

/* Libraries release the primary context all the time, and only the last release ends it. No thread may
 * retain it anew between that release and our look at it. Recursive, for a profiler's callbacks. */
static pthread_mutex_t primary_locks[MAX_DEVICES];
/* Of the threads that find no primary context, one asks for room. The others then find it made. */
static pthread_mutex_t making_locks[MAX_DEVICES];

void lifetimes_prepare(void) {
  for (unsigned device = 0; device < MAX_DEVICES; device++)
    primary_locks[device] = making_locks[device] = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}

static pthread_mutex_t *primary_lock(CUdevice device) { return &primary_locks[(unsigned)device % MAX_DEVICES]; }

/* An attempt at a context that lacked room can leave every later one failing with LAUNCH_FAILED, which the runtime
 * reports as "busy or unavailable". Not even a reset ends that. */
static _Atomic uint32_t lacked_room; /* A set of ordinals. */

static CUresult end_attempt(CUdevice device, CUresult result) {
  uint32_t own = bit((unsigned)device % MAX_DEVICES);
  if (result == CUDA_ERROR_LAUNCH_FAILED && (lacked_room & own))
    complain("gpushare: The GPU was too full when CUDA first tried to start here, and the driver will not try again. "
             "Restart the kernel.\n");
  if (result == CUDA_ERROR_OUT_OF_MEMORY) lacked_room |= own;
  else if (result == CUDA_SUCCESS) lacked_room &= ~own;
  pthread_mutex_unlock(primary_lock(device));
  return result;
}

#define ATTEMPT(ordinal, call) (pthread_mutex_lock(primary_lock(ordinal)), end_attempt(ordinal, call))
/* A context takes memory, so room may have to be made for it. */
#define MAKE_CONTEXT(result, ordinal, call)                                                                       \
  WITH_ROOM_FOR(result, ATTEMPT(ordinal, call), .device = link_is_joined() ? holdings_use_device(ordinal) : NULL, \
                .is_context = true)

#define CREATE_CONTEXT(symbol, since, parameters, arguments)                                    \
  ENTRY(symbol, cuCtxCreate, since, false, parameters,                                          \
        CUresult result;                                                                        \
        if (is_barred()) return CUDA_ERROR_DEVICE_UNAVAILABLE;                                  \
        MAKE_CONTEXT(result, device, real arguments);                                           \
        if (result == CUDA_SUCCESS && driver.complete) contexts_note_created(*context, device); \
        return result;)

CREATE_CONTEXT(cuCtxCreate_v2, 3020, (CUcontext * context, unsigned flags, CUdevice device), (context, flags, device))
CREATE_CONTEXT(cuCtxCreate_v3, 11040, (CUcontext * context, void *options, int count, unsigned flags, CUdevice device),
               (context, options, count, flags, device))
CREATE_CONTEXT(cuCtxCreate_v4, 12050, (CUcontext * context, void *options, unsigned flags, CUdevice device),
               (context, options, flags, device))

typedef CUresult (*retain_call)(CUcontext *, CUdevice);

/* False, with nothing done, if that would make the context. */
static bool retain_existing(retain_call real, CUcontext *context, CUdevice device, CUresult *result) {
  bool would_ask = driver.complete && link_is_joined();
  pthread_mutex_lock(primary_lock(device));
  if (would_ask && !driver_has_primary(device)) {
    pthread_mutex_unlock(primary_lock(device));
    return false;
  }
  *result = end_attempt(device, real(context, device));
  return true;
}

static CUresult make_primary(retain_call real, CUcontext *context, CUdevice device) {
  CUresult result = CUDA_ERROR_DEVICE_UNAVAILABLE;
  pthread_mutex_t *making = &making_locks[(unsigned)device % MAX_DEVICES];
  for (uint64_t began = now_ns(); pthread_mutex_trylock(making) != 0; nap(MILLISECOND)) {
    interrupts_watch();
    if (now_ns() - began > INTERRUPT_PATIENCE && interrupts_end_wait(began)) return CUDA_ERROR_OUT_OF_MEMORY;
  }
  if (!retain_existing(real, context, device, &result) && !is_barred())
    MAKE_CONTEXT(result, device, real(context, device));
  pthread_mutex_unlock(making);
  return result;
}

/* Mostly it only counts a reference, which must not wake a parked process. */
ENTRY(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000, false, (CUcontext * context, CUdevice device),
      CUresult result;
      if (!retain_existing(real, context, device, &result)) result = make_primary(real, context, device);
      if (result == CUDA_SUCCESS && link_is_joined() && holdings_use_device(device))
        contexts_note_retained(*context, device);
      return result;)

static CUresult release_primary(CUresult (*real)(CUdevice), CUdevice device) {
  blocks_lock();
  pthread_mutex_lock(primary_lock(device));
  driver_reserve();
  CUresult result = real(device);
  if (result == CUDA_SUCCESS && driver.complete && !driver_has_primary(device)) {
    streams_forget_device(device);
    contexts_forget_primary(device);
  }
  driver_release();
  pthread_mutex_unlock(primary_lock(device));
  blocks_unlock();
  return result;
}

ENTRY(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease, 7000, false, (CUdevice device),
      return release_primary(real, device);)
ENTRY(cuDevicePrimaryCtxRelease_v2, cuDevicePrimaryCtxRelease, 11000, false, (CUdevice device),
      return release_primary(real, device);)
