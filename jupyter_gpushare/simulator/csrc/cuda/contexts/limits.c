/* A context's limits, of which only the stack's is known. */
#include "cuda/contexts/current.h"
#include "cuda/devices/attributes.h"
#include "cuda/driver/driver.h"
#include "cuda/work/capture.h"

enum { STACK_SIZE = 0, LARGEST_STACK = 512 << 10 };

ENTRY(cuCtxGetLimit, 3010, (size_t *value, int limit)) {
    ENTER_DRIVER();
    struct context *context;
    TRY(current_context(&context));
    CHECK_ARGUMENT(value && limit == STACK_SIZE);
    *value = context->stack_limit;
    return CUDA_SUCCESS;
}

/* As on a real card, it waits for the context's work, and takes or frees the memory at once. */
ENTRY(cuCtxSetLimit, 3010, (int limit, size_t value)) {
    ENTER_DRIVER();
    struct context *context;
    TRY(current_context(&context));
    CHECK_ARGUMENT(limit == STACK_SIZE && value <= LARGEST_STACK);
    TRY(capture_forbid_in(context));
    TRY(queue_wait_for_all(&context->queue));
    int64_t growth = ((int64_t)value - context->stack_limit) * MULTIPROCESSORS * THREADS_PER_MULTIPROCESSOR;
    if (growth > 0) TRY(context_charge(context, growth));
    else context_refund(context, -growth);
    context->stack_limit = value;
    return CUDA_SUCCESS;
}
