#include "cuda/memory/reservations.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "cuda/driver/driver.h"
#include "cuda/memory/physical.h"
#include "cuda/memory/regions.h"

enum { VACANT = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

static LIST_HEAD(, reservation) reservations;

struct reservation *reservation_at(const void *address) {
    struct reservation *reservation;
    LIST_FOREACH(reservation, &reservations, link)
        if ((uintptr_t)address - (uintptr_t)reservation->start < reservation->bytes) return reservation;
    return NULL;
}

bool reservations_cover(const void *address, size_t bytes) {
    const char *start = address, *reached = start;
    for (const struct reservation *next; (next = reservation_at(reached));) {
        reached = next->start + next->bytes;
        if (bytes <= (size_t)(reached - start)) return true;
    }
    return false;
}

void reservation_vacate(void *address, size_t bytes) {
    if (mmap(address, bytes, PROT_NONE, VACANT | MAP_FIXED, -1, 0) == MAP_FAILED) crash("mmap failed");
}

static char *take_hinted(char *hint, size_t bytes, size_t alignment) {
    if (!hint || (uintptr_t)hint % alignment != 0) return NULL;
    char *start = mmap(hint, bytes, PROT_NONE, VACANT, -1, 0);
    if (start == hint) return start;
    if (start != MAP_FAILED) MUST(munmap(start, bytes));
    return NULL;
}

static char *take_aligned(size_t bytes, size_t alignment) {
    char *wider = mmap(NULL, bytes + alignment, PROT_NONE, VACANT, -1, 0);
    if (wider == MAP_FAILED) return NULL;
    size_t before = -(uintptr_t)wider % alignment;
    if (before > 0) MUST(munmap(wider, before));
    MUST(munmap(wider + before + bytes, alignment - before));
    return wider + before;
}

ENTRY(cuMemAddressReserve, 10020,
      (void **address, size_t bytes, size_t alignment, char *hint, uint64_t flags)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(address && bytes > 0 && bytes % GRANULARITY == 0 && flags == 0);
    CHECK_ARGUMENT((alignment & (alignment - 1)) == 0 && (uintptr_t)hint % page_size() == 0);
    if (bytes > LARGEST_REGION || alignment > LARGEST_REGION) return CUDA_ERROR_OUT_OF_MEMORY;
    alignment = larger(alignment, GRANULARITY);
    struct reservation *reservation = malloc(sizeof *reservation);
    if (!reservation) return CUDA_ERROR_OUT_OF_MEMORY;
    char *start = take_hinted(hint, bytes, alignment);
    if (!start && !(start = take_aligned(bytes, alignment))) {
        free(reservation);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *reservation = (struct reservation){.start = start, .bytes = bytes};
    LIST_INSERT_HEAD(&reservations, reservation, link);
    *address = start;
    return CUDA_SUCCESS;
}

ENTRY(cuMemAddressFree, 10020, (void *address, size_t bytes)) {
    ENTER_DRIVER();
    struct reservation *reservation = reservation_at(address);
    CHECK_ARGUMENT(reservation && reservation->start == address && reservation->bytes == bytes);
    CHECK_ARGUMENT(!region_overlaps(address, bytes));
    MUST(munmap(address, bytes));
    LIST_REMOVE(reservation, link);
    free(reservation);
    return CUDA_SUCCESS;
}
