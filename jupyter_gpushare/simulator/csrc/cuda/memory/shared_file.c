#include "cuda/memory/shared_file.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cuda/devices/visible.h"
#include "cuda/driver/process.h"
#include "cuda/memory/regions.h"

/* Follows the last page. */
struct label {
    uint8_t uuid[UUID_BYTES];
    uint64_t bytes;
};

static bool is_blank(const char *page, size_t size) {
    return page[0] == 0 && memcmp(page, page + 1, size - 1) == 0;
}

/* Blank pages are left as holes, which cost the host nothing. */
static bool fill_file(int descriptor, struct shared_pages pages) {
    ssize_t size = page_size();
    size_t end = round_up(pages.bytes, size);
    for (size_t offset = 0; offset < end; offset += size) {
        const char *page = pages.start + offset;
        if (!is_blank(page, size) && pwrite(descriptor, page, size, offset) != size) return false;
    }
    struct label label = {.bytes = pages.bytes};
    memcpy(label.uuid, machine->description.uuids[visible_gpu(pages.device)], UUID_BYTES);
    return pwrite(descriptor, &label, sizeof label, end) == sizeof label;
}

CUresult shared_file_open(struct shared_file *file, struct shared_pages pages) {
    int descriptor = memfd_create("simulated-gpu-memory", MFD_CLOEXEC);
    if (descriptor < 0) return CUDA_ERROR_OPERATING_SYSTEM;
    regions_await_disuse();
    if (!fill_file(descriptor, pages)) {
        MUST(close(descriptor));
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    int in_place = MAP_SHARED | MAP_FIXED;
    if (mmap(pages.start, pages.bytes, PROT_READ | PROT_WRITE, in_place, descriptor, 0) == MAP_FAILED)
        crash("mmap failed");
    *file = (struct shared_file){true, descriptor};
    process_count_unsavable(1);
    return CUDA_SUCCESS;
}

void shared_file_close(const struct shared_file *file) {
    if (!file->is_open) return;
    MUST(close(file->descriptor));
    process_count_unsavable(-1);
}

static CUresult read_label(int descriptor, struct label *label) {
    struct stat status;
    CHECK_ARGUMENT(fstat(descriptor, &status) == 0 && status.st_size > (off_t)sizeof *label);
    size_t end = status.st_size - sizeof *label;
    CHECK_ARGUMENT(pread(descriptor, label, sizeof *label, end) == sizeof *label);
    CHECK_ARGUMENT(round_up(label->bytes, page_size()) == end);
    return CUDA_SUCCESS;
}

static CUresult find_device(const uint8_t *uuid, int *device) {
    for (*device = 0; *device < visible_count(); ++*device)
        if (memcmp(uuid, machine->description.uuids[visible_gpu(*device)], UUID_BYTES) == 0)
            return CUDA_SUCCESS;
    return CUDA_ERROR_INVALID_DEVICE;
}

CUresult shared_file_map(int descriptor, struct shared_pages *pages) {
    struct label label;
    TRY(read_label(descriptor, &label));
    TRY(find_device(label.uuid, &pages->device));
    pages->bytes = label.bytes;
    pages->start = mmap(NULL, label.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    return pages->start == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}
