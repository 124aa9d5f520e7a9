/* The real driver, and the rule for the gate's own calls to it.
 *
 * The gate records events and queries streams behind the program's back. That would wreck a stream
 * capture, and crash in a context that is being destroyed. So it does so only between driver_borrow and
 * driver_return, and borrowing fails, without waiting, while anyone has the driver reserved. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int CUresult;
typedef int CUdevice;
typedef uint64_t CUdeviceptr;
typedef void *CUcontext, *CUstream, *CUevent, *CUfunction, *CUarray, *CUgraph, *CUgraphNode, *CUgraphExec;

enum {
  CUDA_SUCCESS = 0,
  CUDA_ERROR_INVALID_VALUE = 1,
  CUDA_ERROR_OUT_OF_MEMORY = 2,
  CUDA_ERROR_DEINITIALIZED = 4,
  CUDA_ERROR_DEVICE_UNAVAILABLE = 46,
  CUDA_ERROR_INVALID_CONTEXT = 201,
  CUDA_ERROR_OPERATING_SYSTEM = 304,
  CUDA_ERROR_INVALID_HANDLE = 400,
  CUDA_ERROR_NOT_FOUND = 500,
  CUDA_ERROR_NOT_READY = 600,
  CUDA_ERROR_CONTEXT_IS_DESTROYED = 709,
  CUDA_ERROR_LAUNCH_FAILED = 719,
  CUDA_ERROR_NOT_SUPPORTED = 801,
  CUDA_ERROR_UNKNOWN = 999,
};
enum { CU_EVENT_DEFAULT = 0, CU_EVENT_DISABLE_TIMING = 2 };
#define CU_STREAM_LEGACY ((CUstream)1)
#define CU_STREAM_PER_THREAD ((CUstream)2)

#define TRY(call)                              \
  do {                                         \
    CUresult tried_ = call;                    \
    if (tried_ != CUDA_SUCCESS) return tried_; \
  } while (0)

#define DRIVER_CALLS(X)                                                         \
  X(current_context, "cuCtxGetCurrent", (CUcontext *))                          \
  X(push_context, "cuCtxPushCurrent_v2", (CUcontext))                           \
  X(pop_context, "cuCtxPopCurrent_v2", (CUcontext *))                           \
  X(context_device, "cuCtxGetDevice", (CUdevice *))                             \
  X(primary_state, "cuDevicePrimaryCtxGetState", (CUdevice, unsigned *, int *)) \
  X(device_uuid, "cuDeviceGetUuid", (uint8_t *, CUdevice))                      \
  X(stream_context, "cuStreamGetCtx", (CUstream, CUcontext *))                  \
  X(stream_query, "cuStreamQuery", (CUstream))                                  \
  X(stream_is_capturing, "cuStreamIsCapturing", (CUstream, int *))              \
  X(exchange_capture_mode, "cuThreadExchangeStreamCaptureMode", (int *))        \
  X(event_create, "cuEventCreate", (CUevent *, unsigned))                       \
  X(event_record, "cuEventRecord", (CUevent, CUstream))                         \
  X(event_query, "cuEventQuery", (CUevent))                                     \
  X(event_elapsed, "cuEventElapsedTime", (float *, CUevent, CUevent))           \
  X(event_destroy, "cuEventDestroy_v2", (CUevent))

#define DECLARE_CALL(field, symbol, parameters) CUresult(*field) parameters;
extern struct driver {
  DRIVER_CALLS(DECLARE_CALL)
  bool complete; /* With a driver that lacks any of these, the gate only passes calls on. */
} driver;

void driver_open(void);
bool driver_has_primary(CUdevice device);
void *driver_symbol(const char *name);

/* Between these, no capture is spoilt by a call that is merely unsafe beside one. */
int driver_relax_capture_mode(void);
void driver_restore_capture_mode(int mode);

/* On success the context is current on this thread until driver_return. */
bool driver_borrow(CUcontext context);
/* The same, for a context that is set to NULL when it ends. */
bool driver_borrow_current(const _Atomic CUcontext *context);
void driver_return(void);
/* True inside a borrow, where a profiler's callback may come back in through the gate. */
bool driver_is_borrowed_here(void);

/* Waits for borrowers to finish, and keeps new ones out. Reservations nest. */
void driver_reserve(void);
void driver_release(void);
bool driver_is_reserved(void);

bool driver_is_capturing(CUstream stream);
/* Inside a borrow. Creates the event on first use; false if nothing was recorded. */
bool driver_record(CUevent *event, unsigned flags, CUstream stream);
void driver_discard(CUevent *event);

void driver_after_fork(void);
