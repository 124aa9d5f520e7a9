#include "cuda/memory/regions.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Sorted by address. */
static struct region *regions;
static size_t count;

static pthread_rwlock_t use = PTHREAD_RWLOCK_INITIALIZER;

static size_t count_starting_by(const void *address) {
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)regions[middle].start <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

char *map_lazily(size_t bytes) {
    int lazily = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char *mapping = mmap(NULL, bytes, PROT_READ | PROT_WRITE, lazily, -1, 0);
    return mapping == MAP_FAILED ? NULL : mapping;
}

void region_add(struct region region) {
    static uint64_t last_number;
    MAKE_ROOM(regions, count);
    region.number = ++last_number;
    size_t index = count_starting_by(region.start);
    memmove(&regions[index + 1], &regions[index], (count++ - index) * sizeof *regions);
    regions[index] = region;
}

void region_remove(const struct region *region) {
    regions_await_disuse();
    region->dispose(region);
    size_t index = region - regions;
    memmove(&regions[index], &regions[index + 1], (--count - index) * sizeof *regions);
}

void region_remove_all_of(const struct context *owner) {
    for (size_t index = count; index-- > 0;)
        if (regions[index].owner == owner) region_remove(&regions[index]);
}

struct region *region_at(const void *address) {
    size_t index = count_starting_by(address);
    if (index == 0) return NULL;
    struct region *region = &regions[index - 1];
    return (uintptr_t)address - (uintptr_t)region->start < region->bytes ? region : NULL;
}

struct region *region_after(const struct region *region) {
    struct region *next = region->origin == MAPPED ? region_at(region->start + region->bytes) : NULL;
    return next && next->origin == MAPPED ? next : NULL;
}

struct region *region_by_index(size_t index) { return index < count ? &regions[index] : NULL; }

CUresult region_find_to_free(enum place place, const void *address, struct region **found) {
    const struct region *region = *found = region_at(address);
    CHECK_ARGUMENT(region && region->start == address && region->place == place);
    CHECK_ARGUMENT(region->origin != REGISTERED);
    CHECK_ARGUMENT(region->origin != MAPPED && region->origin != IMPORTED && !region->is_being_freed);
    return CUDA_SUCCESS;
}

bool region_overlaps(const void *address, size_t bytes) {
    return region_at(address) ||
           count_starting_by((const char *)address + bytes - 1) > count_starting_by(address);
}

bool region_covers(const void *address, size_t bytes) {
    for (const struct region *region = region_at(address); region; region = region_after(region))
        if (bytes <= (size_t)(region->start + region->bytes - (const char *)address)) return true;
    return false;
}

void regions_begin_use(void) { MUST(pthread_rwlock_rdlock(&use)); }

void regions_end_use(void) { MUST(pthread_rwlock_unlock(&use)); }

void regions_await_disuse(void) {
    /* No new use can begin, because the caller has the driver's lock. */
    MUST(pthread_rwlock_wrlock(&use));
    MUST(pthread_rwlock_unlock(&use));
}
