/* The program's own host memory, made reachable for the GPU until the registering context ends.
 *
 * Our own choice: unregistering waits for that context's work. */
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cuda/contexts/current.h"
#include "cuda/driver/driver.h"
#include "cuda/memory/regions.h"
#include "cuda/work/capture.h"

enum { PORTABLE = 1, DEVICE_MAP = 2, IO_MEMORY = 4, ONLY_READ = 8 };

/* The kernel adds 0 to a word of each page, which fails where a write would crash. */
static bool is_writable(const char *start, size_t bytes) {
    uintptr_t end = (uintptr_t)start + bytes;
    for (uintptr_t page = (uintptr_t)start / page_size() * page_size(); page < end; page += page_size()) {
        int add_nothing = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0);
        if (syscall(SYS_futex, page, FUTEX_WAKE_OP_PRIVATE, 0, NULL, page, add_nothing) < 0) return false;
    }
    return true;
}

static void leave_to_the_program(const struct region *region) { (void)region; }

ENTRY(cuMemHostRegister_v2, 6050, (char *start, size_t bytes, unsigned flags)) {
    ENTER_DRIVER();
    struct context *context;
    TRY(current_context(&context));
    CHECK_ARGUMENT(start && bytes > 0 && bytes <= LARGEST_REGION);
    CHECK_ARGUMENT(flags <= (PORTABLE | DEVICE_MAP | IO_MEMORY | ONLY_READ));
    if (flags & (IO_MEMORY | ONLY_READ)) return CUDA_ERROR_NOT_SUPPORTED;
    TRY(capture_check_unsafe_call());
    if (region_overlaps(start, bytes)) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    CHECK_ARGUMENT(is_writable(start, bytes));
    region_add((struct region){start, bytes, PINNED_HOST, REGISTERED, .device = context->device,
                               .owner = context, .dispose = leave_to_the_program});
    return CUDA_SUCCESS;
}

ENTRY(cuMemHostRegister, 4000, (char *start, size_t bytes, unsigned flags)) {
    return cuMemHostRegister_v2(start, bytes, flags);
}

static CUresult find(const char *start, struct region **found) {
    const struct region *region = *found = region_at(start);
    if (!region || region->origin != REGISTERED) return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    return region->start == start ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

ENTRY(cuMemHostUnregister, 4000, (char *start)) {
    ENTER_DRIVER();
    struct region *region;
    TRY(find(start, &region));
    TRY(capture_check_unsafe_call());
    TRY(queue_wait_for_all(&region->owner->queue));
    TRY(find(start, &region));
    region_remove(region);
    return CUDA_SUCCESS;
}
