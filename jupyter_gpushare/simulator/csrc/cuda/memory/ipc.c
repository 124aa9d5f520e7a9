/* Legacy IPC, which shares plain allocations. The importer opens the exporter's file through /proc. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cuda/contexts/current.h"
#include "cuda/driver/driver.h"
#include "cuda/driver/process.h"
#include "cuda/memory/regions.h"

enum { IPC_HANDLE_SIZE = 64, PATH_SIZE = 64, LAZY_PEER_ACCESS = 1 };

/* Packed, because to callers it is an array of characters. */
struct __attribute__((packed)) ipc_handle {
    uint64_t inode;
    int32_t pid, descriptor;
    char unused[IPC_HANDLE_SIZE - sizeof(uint64_t) - 2 * sizeof(int32_t)];
};

ENTRY(cuIpcGetMemHandle, 4010, (struct ipc_handle *name, const void *address)) {
    ENTER_DRIVER();
    struct context *context;
    TRY(current_context(&context));
    struct region *region = region_at(address);
    CHECK_ARGUMENT(name && region && region->place == DEVICE && region->origin == ALLOCATED);
    struct shared_file *file = &region->file;
    if (!file->is_open)
        TRY(shared_file_open(file, (struct shared_pages){region->start, region->bytes, region->device}));
    struct stat status;
    if (fstat(file->descriptor, &status) != 0) return CUDA_ERROR_OPERATING_SYSTEM;
    *name = (struct ipc_handle){.inode = status.st_ino, .pid = getpid(), .descriptor = file->descriptor};
    return CUDA_SUCCESS;
}

static CUresult map_exported(const struct ipc_handle *name, struct shared_pages *pages) {
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", name->pid, name->descriptor);
    /* Once the memory has been freed, that number can be any other file's. */
    struct stat status;
    if (stat(path, &status) != 0 || status.st_ino != name->inode) return CUDA_ERROR_INVALID_HANDLE;
    int descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0) return CUDA_ERROR_INVALID_HANDLE;
    CUresult result = shared_file_map(descriptor, pages);
    MUST(close(descriptor));
    return result;
}

static void dispose(const struct region *region) {
    MUST(munmap(region->start, region->bytes));
    process_count_unsavable(-1);
}

static struct region *find_opened(const struct context *context, uint64_t inode) {
    struct region *region;
    for (size_t index = 0; (region = region_by_index(index)); index++)
        if (region->origin == IMPORTED && region->owner == context && region->inode == inode) break;
    return region;
}

ENTRY(cuIpcOpenMemHandle_v2, 11000, (void **address, struct ipc_handle name, unsigned flags)) {
    ENTER_DRIVER();
    struct context *context;
    TRY(current_context(&context));
    CHECK_ARGUMENT(address && flags <= LAZY_PEER_ACCESS);
    if (name.pid == getpid()) return CUDA_ERROR_INVALID_CONTEXT;
    struct region *opened = find_opened(context, name.inode);
    if (opened) {
        opened->openings++;
        *address = opened->start;
        return CUDA_SUCCESS;
    }
    struct shared_pages pages;
    TRY(map_exported(&name, &pages));
    process_count_unsavable(1);
    region_add((struct region){pages.start, pages.bytes, DEVICE, IMPORTED, .device = pages.device,
                               .owner = context, .dispose = dispose, .inode = name.inode,
                               .openings = 1});
    *address = pages.start;
    return CUDA_SUCCESS;
}

ENTRY(cuIpcOpenMemHandle, 4010, (void **address, struct ipc_handle name, unsigned flags)) {
    return cuIpcOpenMemHandle_v2(address, name, flags);
}

static CUresult find_imported(const void *address, struct region **region) {
    *region = region_at(address);
    CHECK_ARGUMENT(*region && (*region)->origin == IMPORTED && (*region)->start == address);
    return CUDA_SUCCESS;
}

ENTRY(cuIpcCloseMemHandle, 4010, (const void *address)) {
    ENTER_DRIVER();
    struct region *region;
    TRY(find_imported(address, &region));
    TRY(queue_wait_for_all(&region->owner->queue));
    TRY(find_imported(address, &region));
    if (--region->openings == 0) region_remove(region);
    return CUDA_SUCCESS;
}
