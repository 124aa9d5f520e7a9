/* Primary contexts. Each keeps its handle when it is released or reset, as the real ones do. */
#include "cuda/contexts/context.h"
#include "cuda/devices/visible.h"
#include "cuda/driver/driver.h"
#include "machine.h"

static struct primary {
    struct context *context;
    unsigned users;
} primaries[MAX_GPUS];

static CUresult find_primary(int device, struct primary **found) {
    TRY(visible_check(device));
    struct primary *primary = *found = &primaries[device];
    if (!primary->context) primary->context = context_create(device);
    if (!primary->context) return CUDA_ERROR_OUT_OF_MEMORY;
    primary->context->is_primary = true;
    return CUDA_SUCCESS;
}

ENTRY(cuDevicePrimaryCtxRetain, 7000, (handle *name, int device)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(name);
    struct primary *primary;
    TRY(find_primary(device, &primary));
    if (!context_is_active(primary->context)) TRY(context_activate(primary->context));
    primary->users++;
    *name = primary->context->object.handle;
    return CUDA_SUCCESS;
}

ENTRY(cuDevicePrimaryCtxRelease_v2, 11000, (int device)) {
    ENTER_DRIVER();
    struct primary *primary;
    TRY(find_primary(device, &primary));
    if (primary->users == 0) return CUDA_ERROR_INVALID_CONTEXT;
    if (--primary->users == 0) queue_drain(&primary->context->queue);
    /* Another thread may have retained it during the drain. */
    if (primary->users == 0) context_deactivate(primary->context);
    return CUDA_SUCCESS;
}

ENTRY(cuDevicePrimaryCtxReset_v2, 11000, (int device)) {
    ENTER_DRIVER();
    struct primary *primary;
    TRY(find_primary(device, &primary));
    queue_drain(&primary->context->queue);
    context_deactivate(primary->context);
    return CUDA_SUCCESS;
}

ENTRY(cuDevicePrimaryCtxGetState, 7000, (int device, unsigned *flags, int *is_active)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(flags && is_active);
    struct primary *primary;
    TRY(find_primary(device, &primary));
    *flags = primary->context->flags;
    *is_active = context_is_active(primary->context);
    return CUDA_SUCCESS;
}

ENTRY(cuDevicePrimaryCtxSetFlags_v2, 11000, (int device, unsigned flags)) {
    ENTER_DRIVER();
    struct primary *primary;
    TRY(find_primary(device, &primary));
    primary->context->flags = flags;
    return CUDA_SUCCESS;
}

ENTRY(cuDevicePrimaryCtxRelease, 7000, (int device)) { return cuDevicePrimaryCtxRelease_v2(device); }
ENTRY(cuDevicePrimaryCtxReset, 7000, (int device)) { return cuDevicePrimaryCtxReset_v2(device); }
ENTRY(cuDevicePrimaryCtxSetFlags, 7000, (int device, unsigned flags)) {
    return cuDevicePrimaryCtxSetFlags_v2(device, flags);
}
