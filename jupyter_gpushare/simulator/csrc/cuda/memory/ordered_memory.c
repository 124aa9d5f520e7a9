#include "cuda/memory/ordered_memory.h"

#include <sys/mman.h>

#include "cuda/driver/driver.h"
#include "cuda/memory/linear.h"
#include "cuda/memory/pools.h"
#include "cuda/memory/regions.h"
#include "cuda/work/capture.h"

static void dispose(const struct region *region) {
    MUST(munmap(region->start, region->bytes));
    if (!region->is_being_freed) pool_begin_free(region->pool, region->bytes);
    pool_end_free(region->pool, region->bytes);
}

/* Without a `pool_name`, from the current pool of the stream's device. */
static CUresult allocate(void **address, size_t bytes, const handle *pool_name, handle stream_name) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(address);
    struct stream *stream;
    TRY(stream_find_for_work(stream_name, &stream));
    struct pool *pool;
    TRY(pool_name ? pool_find(*pool_name, &pool) : pool_current(stream->object.owner->device, &pool));
    *address = NULL;
    if (bytes == 0) return CUDA_SUCCESS;
    if (capture_of(stream)) {
        TRY(allocate_for_graph(stream->object.owner, bytes, address));
        return capture_add(stream, &(struct content){.type = ALLOCATION_NODE});
    }
    char *start = map_lazily(bytes);
    CUresult result = start ? pool_take(pool, bytes) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) {
        if (start) MUST(munmap(start, bytes));
        return result;
    }
    region_add((struct region){start, bytes, DEVICE, POOLED, .device = pool->device, .dispose = dispose,
                               .pool = pool});
    *address = start;
    return CUDA_SUCCESS;
}

static CUresult release(void *address, handle stream_name) {
    ENTER_DRIVER();
    struct stream *stream;
    TRY(stream_find_for_work(stream_name, &stream));
    if (!address) return CUDA_SUCCESS;
    if (capture_of(stream)) {
        TRY(check_graph_allocation(address));
        return capture_add(stream, &(struct content){.type = FREE_NODE});
    }
    struct region *region;
    TRY(region_find_to_free(DEVICE, address, &region));
    if (region->origin == MANAGED) return CUDA_ERROR_NOT_SUPPORTED;
    region->is_being_freed = true;
    if (region->origin == POOLED) pool_begin_free(region->pool, region->bytes);
    return stream_submit(stream, FREE_NODE, &(struct work){FREE, SHORTEST_WORK, .target = address});
}

void finish_ordered_free(const void *address) {
    const struct region *region = region_at(address);
    /* It may have gone with its context. */
    if (region && region->start == address && region->is_being_freed) region_remove(region);
}

STREAM_ENTRY(cuMemAllocAsync, _ptsz, 11020, (void **address, size_t bytes, handle stream),
             allocate(address, bytes, NULL, OR_DEFAULT(stream)))
STREAM_ENTRY(cuMemAllocFromPoolAsync, _ptsz, 11020,
             (void **address, size_t bytes, handle pool, handle stream),
             allocate(address, bytes, &pool, OR_DEFAULT(stream)))
STREAM_ENTRY(cuMemFreeAsync, _ptsz, 11020, (void *address, handle stream),
             release(address, OR_DEFAULT(stream)))
