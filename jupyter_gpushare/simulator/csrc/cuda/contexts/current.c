#include "cuda/contexts/current.h"

#include "cuda/devices/visible.h"
#include "cuda/driver/driver.h"
#include "cuda/driver/process.h"
#include "cuda/memory/pools.h"
#include "cuda/work/capture.h"

enum { MAX_DEPTH = 64 };

static _Thread_local struct context *stack[MAX_DEPTH];
static _Thread_local int depth;

/* The named context, or the current one if the name is 0. */
static CUresult find_context(handle name, struct context **context) {
    *context = name ? object_require(CONTEXT, name) : depth > 0 ? stack[depth - 1] : NULL;
    if (!*context) return CUDA_ERROR_INVALID_CONTEXT;
    return context_is_active(*context) ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult current_context(struct context **context) {
    TRY(find_context(0, context));
    return queue_fault(&(*context)->queue);
}

ENTRY(cuCtxGetCurrent, 4000, (handle *name)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(name);
    *name = depth > 0 ? stack[depth - 1]->object.handle : 0;
    return CUDA_SUCCESS;
}

ENTRY(cuCtxSetCurrent, 4000, (handle name)) {
    ENTER_DRIVER();
    if (depth > 0) depth--;
    if (name) stack[depth++] = object_require(CONTEXT, name);
    return CUDA_SUCCESS;
}

ENTRY(cuCtxPushCurrent_v2, 4000, (handle name)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(name);
    if (depth == MAX_DEPTH) return CUDA_ERROR_OUT_OF_MEMORY;
    stack[depth++] = object_require(CONTEXT, name);
    return CUDA_SUCCESS;
}

ENTRY(cuCtxPopCurrent_v2, 4000, (handle *name)) {
    ENTER_DRIVER();
    if (depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
    depth--;
    if (name) *name = stack[depth]->object.handle;
    return CUDA_SUCCESS;
}

ENTRY(cuCtxCreate_v2, 3020, (handle *name, unsigned flags, int device)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(name);
    TRY(visible_check(device));
    struct context *context = depth < MAX_DEPTH ? context_create(device) : NULL;
    if (!context) return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = context_activate(context);
    if (result != CUDA_SUCCESS) {
        object_destroy(&context->object);
        return result;
    }
    context->flags = flags;
    stack[depth++] = context;
    *name = context->object.handle;
    return CUDA_SUCCESS;
}

ENTRY(cuCtxDestroy_v2, 4000, (handle name)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(name);
    struct context *context = object_require(CONTEXT, name);
    if (context->is_primary) return CUDA_ERROR_INVALID_CONTEXT;
    object_withdraw(&context->object);
    queue_drain(&context->queue);
    context_deactivate(context);
    if (depth > 0 && stack[depth - 1] == context) depth--;
    return CUDA_SUCCESS;
}

ENTRY(cuCtxGetDevice_v2, 13000, (int *device, handle name)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(device);
    struct context *context;
    TRY(find_context(name, &context));
    *device = context->device;
    return CUDA_SUCCESS;
}

ENTRY(cuCtxGetFlags, 7000, (unsigned *flags)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(flags);
    struct context *context;
    TRY(find_context(0, &context));
    *flags = context->flags;
    return CUDA_SUCCESS;
}

ENTRY(cuCtxSynchronize_v2, 13000, (handle name)) {
    process_crash_if_checkpointed();
    ENTER_DRIVER();
    struct context *context;
    TRY(find_context(name, &context));
    TRY(capture_forbid_in(context));
    TRY(queue_wait_for_all(&context->queue));
    pools_trim();
    return CUDA_SUCCESS;
}

ENTRY(cuCtxCreate_v3, 11040, (handle *name, const void *affinities, int count, unsigned flags, int device)) {
    return affinities && count > 0 ? CUDA_ERROR_NOT_SUPPORTED : cuCtxCreate_v2(name, flags, device);
}

struct creation_options {
    const void *affinities;
    int affinity_count;
};

ENTRY(cuCtxCreate_v4, 12050,
      (handle *name, const struct creation_options *options, unsigned flags, int device)) {
    if (!options) return cuCtxCreate_v2(name, flags, device);
    return cuCtxCreate_v3(name, options->affinities, options->affinity_count, flags, device);
}

ENTRY(cuCtxDestroy, 2000, (handle name)) { return cuCtxDestroy_v2(name); }
ENTRY(cuCtxPushCurrent, 2000, (handle name)) { return cuCtxPushCurrent_v2(name); }
ENTRY(cuCtxPopCurrent, 2000, (handle *name)) { return cuCtxPopCurrent_v2(name); }
ENTRY(cuCtxGetDevice, 2000, (int *device)) { return cuCtxGetDevice_v2(device, 0); }
ENTRY(cuCtxSynchronize, 2000, (void)) { return cuCtxSynchronize_v2(0); }
