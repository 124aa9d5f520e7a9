/* Allocating and freeing the memory that belongs to a context. */
#include "cuda/memory/linear.h"

#include <sys/mman.h>

#include "cuda/contexts/current.h"
#include "cuda/devices/slots.h"
#include "cuda/driver/driver.h"
#include "cuda/driver/process.h"
#include "cuda/memory/regions.h"
#include "cuda/work/capture.h"
#include "machine.h"

enum { PITCH_ALIGNMENT = 512, ATTACH_GLOBAL = 1, ATTACH_HOST = 2 };

static void dispose(const struct region *region) {
    MUST(munmap(region->start, region->bytes));
    if (region->place == DEVICE) context_refund(region->owner, region->bytes);
    if (region->origin == MANAGED) process_count_unsavable(-1);
    shared_file_close(&region->file);
}

static CUresult take(struct context *context, enum place place, enum origin origin, size_t bytes,
                     void **address) {
    CHECK_ARGUMENT(address && bytes > 0);
    if (bytes > LARGEST_REGION) return CUDA_ERROR_OUT_OF_MEMORY;
    if (place == DEVICE) TRY(context_charge(context, bytes));
    char *start = map_lazily(bytes);
    if (!start) {
        if (place == DEVICE) context_refund(context, bytes);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (origin == MANAGED) process_count_unsavable(1);
    region_add((struct region){start, bytes, place, origin, .device = context->device, .owner = context,
                               .dispose = dispose});
    *address = start;
    return CUDA_SUCCESS;
}

static CUresult allocate(enum place place, enum origin origin, size_t bytes, void **address) {
    struct context *context;
    TRY(current_context(&context));
    TRY(capture_check_unsafe_call());
    return take(context, place, origin, bytes, address);
}

CUresult allocate_for_graph(struct context *context, size_t bytes, void **address) {
    TRY(take(context, DEVICE, ALLOCATED, bytes, address));
    region_at(*address)->is_of_graph = true;
    return CUDA_SUCCESS;
}

CUresult check_graph_allocation(const void *address) {
    struct region *region;
    TRY(region_find_to_free(DEVICE, address, &region));
    return region->is_of_graph ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult release(enum place place, const void *address) {
    if (!address) return CUDA_SUCCESS;
    struct region *region;
    TRY(region_find_to_free(place, address, &region));
    TRY(capture_check_unsafe_call());
    if (region->origin != POOLED) TRY(queue_wait_for_all(&region->owner->queue));
    TRY(region_find_to_free(place, address, &region));
    region_remove(region);
    return CUDA_SUCCESS;
}

ENTRY(cuMemAlloc_v2, 3020, (void **address, size_t bytes)) {
    ENTER_DRIVER();
    return allocate(DEVICE, ALLOCATED, bytes, address);
}

ENTRY(cuMemAllocPitch_v2, 3020,
      (void **address, size_t *pitch, size_t width, size_t height, unsigned element_size)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(pitch && width <= LARGEST_REGION);
    CHECK_ARGUMENT(element_size == sizeof(uint32_t) || element_size == sizeof(uint64_t) ||
                   element_size == 2 * sizeof(uint64_t));
    size_t row = round_up(width, PITCH_ALIGNMENT), bytes;
    if (__builtin_mul_overflow(row, height, &bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(allocate(DEVICE, ALLOCATED, bytes, address));
    *pitch = row;
    return CUDA_SUCCESS;
}

ENTRY(cuMemAllocManaged, 6000, (void **address, size_t bytes, unsigned flags)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(flags == ATTACH_GLOBAL || flags == ATTACH_HOST);
    return allocate(DEVICE, MANAGED, bytes, address);
}

ENTRY(cuMemAllocHost_v2, 3020, (void **address, size_t bytes)) {
    ENTER_DRIVER();
    return allocate(PINNED_HOST, ALLOCATED, bytes, address);
}

ENTRY(cuMemHostAlloc, 2020, (void **address, size_t bytes, unsigned flags)) {
    (void)flags;
    ENTER_DRIVER();
    return allocate(PINNED_HOST, ALLOCATED, bytes, address);
}

ENTRY(cuMemFree_v2, 3020, (void *address)) {
    ENTER_DRIVER();
    return release(DEVICE, address);
}

ENTRY(cuMemFreeHost, 2000, (void *address)) {
    ENTER_DRIVER();
    return release(PINNED_HOST, address);
}

ENTRY(cuMemHostGetDevicePointer_v2, 3020, (void **on_device, void *address, unsigned flags)) {
    ENTER_DRIVER();
    const struct region *region = region_at(address);
    CHECK_ARGUMENT(on_device && flags == 0 && region && region->place == PINNED_HOST);
    *on_device = address;
    return CUDA_SUCCESS;
}

ENTRY(cuMemGetInfo_v2, 3020, (size_t *available, size_t *total)) {
    ENTER_DRIVER();
    struct context *context;
    TRY(current_context(&context));
    struct card *card = context->queue.card;
    uint64_t ticket = card_enter(card);
    if (available) *available = slots_free_memory(card);
    card_leave(card, ticket);
    if (total) *total = machine->description.memory;
    return CUDA_SUCCESS;
}
