/* Mapping physical memory into reservations. None of this waits for work, or minds a capture.
 *
 * That is our own choice, and so is taking only whole handles and whole mappings. Access is checked when work
 * runs: without it, or after an unmapping, the work loses its context. */
#include "cuda/driver/driver.h"
#include "cuda/memory/physical.h"
#include "cuda/memory/regions.h"
#include "cuda/memory/reservations.h"

static void dispose(const struct region *region) {
    reservation_vacate(region->start, region->bytes);
    region->physical->mappings--;
    physical_free_if_unused(region->physical);
}

static CUresult check_whole_mappings(const char *start, size_t bytes) {
    CHECK_ARGUMENT(bytes > 0 && region_covers(start, bytes));
    const struct region *first = region_at(start), *last = region_at(start + bytes - 1);
    CHECK_ARGUMENT(first->origin == MAPPED && first->start == start);
    CHECK_ARGUMENT(last->start + last->bytes == start + bytes);
    return CUDA_SUCCESS;
}

ENTRY(cuMemMap, 10020, (char *start, size_t bytes, size_t offset, handle name, uint64_t flags)) {
    ENTER_DRIVER();
    struct physical *physical;
    TRY(physical_find(name, &physical));
    CHECK_ARGUMENT(bytes > 0 && bytes <= physical->bytes && flags == 0);
    CHECK_ARGUMENT(((uintptr_t)start | bytes | offset) % GRANULARITY == 0);
    if (offset != 0 || bytes != physical->bytes) return CUDA_ERROR_NOT_SUPPORTED;
    CHECK_ARGUMENT(reservations_cover(start, bytes) && !region_overlaps(start, bytes));
    if (!physical_show_at(physical, start)) return CUDA_ERROR_OUT_OF_MEMORY;
    physical->mappings++;
    region_add((struct region){
        .start = start,
        .bytes = bytes,
        .place = DEVICE,
        .origin = MAPPED,
        .device = physical->properties.location.device,
        .dispose = dispose,
        .physical = physical,
    });
    return CUDA_SUCCESS;
}

ENTRY(cuMemUnmap, 10020, (char *start, size_t bytes)) {
    ENTER_DRIVER();
    TRY(check_whole_mappings(start, bytes));
    for (const char *next = start; next < start + bytes;) {
        const struct region *region = region_at(next);
        next += region->bytes;
        region_remove(region);
    }
    return CUDA_SUCCESS;
}

ENTRY(cuMemSetAccess, 10020, (char *start, size_t bytes, const struct grant *grants, size_t count)) {
    ENTER_DRIVER();
    TRY(check_whole_mappings(start, bytes));
    TRY(access_check_grants(grants, count));
    for (const char *next = start; next < start + bytes;) {
        struct region *region = region_at(next);
        next += region->bytes;
        access_grant(&region->access, grants, count);
    }
    return CUDA_SUCCESS;
}

ENTRY(cuMemGetAccess, 10020, (uint64_t *protection, const struct location *location, const void *address)) {
    ENTER_DRIVER();
    const struct region *region = region_at(address);
    CHECK_ARGUMENT(protection && region && region->origin == MAPPED);
    TRY(access_check_location(location));
    *protection = region->access.of_device[location->device];
    return CUDA_SUCCESS;
}
