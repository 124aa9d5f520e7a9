#include "cuda/memory/access.h"

#include "cuda/devices/visible.h"
#include "cuda/memory/peers.h"
#include "cuda/memory/pools.h"
#include "cuda/memory/regions.h"

enum { LAST_HOST_LOCATION = 4 };

CUresult access_check_location(const struct location *location) {
    CHECK_ARGUMENT(location && location->type >= DEVICE_LOCATION && location->type <= LAST_HOST_LOCATION);
    return location->type == DEVICE_LOCATION ? visible_check(location->device) : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult access_check_grants(const struct grant *grants, size_t count) {
    CHECK_ARGUMENT(grants && count > 0);
    for (size_t i = 0; i < count; i++) {
        TRY(access_check_location(&grants[i].location));
        enum protection wanted = grants[i].protection;
        CHECK_ARGUMENT(wanted == NO_ACCESS || wanted == READ_ONLY || wanted == READ_WRITE);
    }
    return CUDA_SUCCESS;
}

void access_grant(struct access *access, const struct grant *grants, size_t count) {
    for (size_t i = 0; i < count; i++) access->of_device[grants[i].location.device] = grants[i].protection;
}

enum protection access_of(const struct context *context, const struct region *region, enum route route) {
    int device = route == BY_PEER_COPY ? region->device : context->device;
    if (region->origin == MAPPED) return region->access.of_device[device];
    if (region->origin == POOLED) return region->pool->access.of_device[device];
    if (region->place != DEVICE || region->origin == MANAGED || route != BY_LAUNCH) return READ_WRITE;
    if (region->owner->device == device) return READ_WRITE;
    return peer_is_enabled(context, region->owner) ? READ_WRITE : NO_ACCESS;
}

static bool needs_grants(const struct region *region) {
    return region && (region->origin == MAPPED || region->origin == POOLED);
}

static bool is_out_of_reach(const struct context *context, const struct region *region) {
    return region && region->device != context->device && access_of(context, region, BY_LAUNCH) == NO_ACCESS;
}

CUresult access_check_copy(const struct context *context, const struct region *target,
                           const struct region *source) {
    if (!needs_grants(target) && !needs_grants(source)) return CUDA_SUCCESS;
    CHECK_ARGUMENT(!is_out_of_reach(context, target) && !is_out_of_reach(context, source));
    return CUDA_SUCCESS;
}
