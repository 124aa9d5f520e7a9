/* A context's limits. The program never sees the stack of a parked one, since these wake it. */
#include "intercept/entries.h"
#include "link/link.h"
#include "memory/barrier.h"
#include "memory/contexts.h"
#include "memory/room.h"
#include "memory/stacks.h"

ENTRY(cuCtxGetLimit, cuCtxGetLimit, 3010, false, (size_t *value, int limit),
      if (limit != LIMIT_STACK_SIZE) return real(value, limit);
      TRY(barrier_enter());
      CUresult result = real(value, limit);
      barrier_leave();
      return result;)

static CUresult measured(CUresult result) {
  CUcontext context;
  struct device *device = result == CUDA_SUCCESS && link_is_joined() ? contexts_current(&context) : NULL;
  if (device) stacks_measure(context, device);
  return result;
}

ENTRY(cuCtxSetLimit, cuCtxSetLimit, 3010, false, (int limit, size_t value),
      CUresult result;
      WITH_ROOM(result, NULL, 0, measured(real(limit, value)));
      return result;)
