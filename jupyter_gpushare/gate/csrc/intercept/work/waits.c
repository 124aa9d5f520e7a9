/* The calls that wait for the GPU. They are only counted. */
#include "compute/counters.h"
#include "intercept/entries.h"

#define WAIT(arguments)             \
  counters_add(&counters.waits, 1); \
  return real arguments;

STREAM_ENTRY(cuStreamSynchronize, _ptsz, cuStreamSynchronize, 2000, (CUstream stream), WAIT((stream)))
ENTRY(cuEventSynchronize, cuEventSynchronize, 2000, false, (CUevent event), WAIT((event)))
ENTRY(cuCtxSynchronize, cuCtxSynchronize, 2000, false, (void), WAIT(()))
ENTRY(cuCtxSynchronize_v2, cuCtxSynchronize, 13000, false, (CUcontext context), WAIT((context)))
