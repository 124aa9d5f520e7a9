#include "cuda/memory/physical.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "cuda/driver/driver.h"
#include "cuda/driver/process.h"
#include "cuda/memory/charges.h"
#include "cuda/memory/regions.h"

/* A handle is its slot's index above this. The lowest free one is given, so values soon come again. */
#define FIRST_HANDLE ((handle)0x5100000000)
enum { MAX_HANDLES = 1 << 16, RECOMMENDED_GRANULARITY = 1 };

static struct physical *slots[MAX_HANDLES];

CUresult physical_find(handle name, struct physical **physical) {
    *physical = name - FIRST_HANDLE < MAX_HANDLES ? slots[name - FIRST_HANDLE] : NULL;
    CHECK_ARGUMENT(*physical && (*physical)->references > 0);
    return CUDA_SUCCESS;
}

bool physical_show_at(const struct physical *physical, void *address) {
    /* With an old size of 0, mremap makes a second view. Unlike a memfd, that uses up no descriptor. */
    return mremap(physical->pages, 0, physical->bytes, MREMAP_MAYMOVE | MREMAP_FIXED, address) != MAP_FAILED;
}

void physical_free_if_unused(struct physical *physical) {
    if (physical->references > 0 || physical->mappings > 0) return;
    MUST(munmap(physical->pages, physical->bytes));
    shared_file_close(&physical->file);
    if (physical->is_imported)
        process_count_unsavable(-1);
    else
        charges_refund(physical->properties.location.device, physical->bytes);
    slots[physical->handle - FIRST_HANDLE] = NULL;
    free(physical);
}

CUresult physical_enlist(struct physical physical, handle *name) {
    size_t index = 0;
    while (index < MAX_HANDLES && slots[index]) index++;
    if (index == MAX_HANDLES || !(slots[index] = malloc(sizeof physical))) return CUDA_ERROR_OUT_OF_MEMORY;
    physical.handle = *name = FIRST_HANDLE + index;
    physical.references = 1;
    *slots[index] = physical;
    return CUDA_SUCCESS;
}

static CUresult create(const struct properties *properties, size_t bytes, handle *name) {
    int lazily = MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE;
    char *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, lazily, -1, 0);
    if (pages == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    struct physical physical = {.properties = *properties, .bytes = bytes, .pages = pages};
    CUresult result = physical_enlist(physical, name);
    if (result != CUDA_SUCCESS) MUST(munmap(pages, bytes));
    return result;
}

static CUresult check_properties(const struct properties *properties) {
    CHECK_ARGUMENT(properties && properties->type == PINNED_ALLOCATION && !properties->windows_attributes);
    TRY(access_check_location(&properties->location));
    return properties->handle_types & ~POSIX_FILE_HANDLE ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

ENTRY(cuMemGetAllocationGranularity, 10020,
      (size_t *granularity, const struct properties *properties, unsigned option)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(granularity && option <= RECOMMENDED_GRANULARITY);
    TRY(check_properties(properties));
    *granularity = GRANULARITY;
    return CUDA_SUCCESS;
}

ENTRY(cuMemCreate, 10020, (handle *name, size_t bytes, const struct properties *properties, uint64_t flags)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(name && bytes > 0 && bytes % GRANULARITY == 0 && flags == 0);
    TRY(check_properties(properties));
    if (bytes > LARGEST_REGION) return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(charges_add(properties->location.device, bytes));
    CUresult result = create(properties, bytes, name);
    if (result != CUDA_SUCCESS) charges_refund(properties->location.device, bytes);
    return result;
}

ENTRY(cuMemRelease, 10020, (handle name)) {
    ENTER_DRIVER();
    struct physical *physical;
    TRY(physical_find(name, &physical));
    physical->references--;
    physical_free_if_unused(physical);
    return CUDA_SUCCESS;
}

ENTRY(cuMemRetainAllocationHandle, 11000, (handle *name, const void *address)) {
    ENTER_DRIVER();
    const struct region *region = region_at(address);
    CHECK_ARGUMENT(name && region && region->origin == MAPPED);
    region->physical->references++;
    *name = region->physical->handle;
    return CUDA_SUCCESS;
}

ENTRY(cuMemGetAllocationPropertiesFromHandle, 10020, (struct properties *properties, handle name)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(properties);
    struct physical *physical;
    TRY(physical_find(name, &physical));
    *properties = physical->properties;
    return CUDA_SUCCESS;
}
