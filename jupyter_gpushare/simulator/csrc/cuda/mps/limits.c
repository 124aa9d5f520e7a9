#include "cuda/mps/limits.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/devices/visible.h"
#include "identity.h"

enum { ALL_THREADS = 100, MULTIPROCESSORS_PER_CLUSTER = 2, FEWEST_MULTIPROCESSORS = 8 };
enum { FIRST_CUDA_WITH_MEMORY_LIMIT = 11050 };
enum { MEGABYTE = 1 << 20, GIGABYTE = 1 << 30, LARGEST_AMOUNT = INT32_MAX };

static double thread_percentage = ALL_THREADS;
static int64_t memory_limits[MAX_GPUS];

/* As in the real driver, only a G right after the digits counts, so 1.5G is one megabyte. */
static int64_t parse_amount(const char *text) {
    char *unit;
    int64_t amount = larger(0, smaller(strtoll(text, &unit, DECIMAL), LARGEST_AMOUNT));
    return amount * (*unit == 'G' || *unit == 'g' ? GIGABYTE : MEGABYTE);
}

static void read_memory_limits(const char *entry) {
    for (;; entry++) {
        size_t name_length = strcspn(entry, "=,");
        int gpu = entry[name_length] == '=' ? visible_find(entry, name_length) : NO_GPU;
        if (gpu != NO_GPU) memory_limits[gpu] = parse_amount(entry + name_length + 1);
        if (!(entry = strchr(entry, ','))) return;
    }
}

void mps_read_limits(void) {
    const char *threads = getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
    double percentage = threads ? strtod(threads, NULL) : 0;
    if (percentage > 0 && percentage < ALL_THREADS) thread_percentage = percentage;
    const char *memory = getenv("CUDA_MPS_PINNED_DEVICE_MEM_LIMIT");
    if (memory && driver_cuda_version() >= FIRST_CUDA_WITH_MEMORY_LIMIT) read_memory_limits(memory);
}

int mps_limit_multiprocessors(int on_card) {
    int clusters = on_card * thread_percentage / ALL_THREADS / MULTIPROCESSORS_PER_CLUSTER;
    return larger(FEWEST_MULTIPROCESSORS, clusters * MULTIPROCESSORS_PER_CLUSTER);
}

int64_t mps_memory_limit(int gpu) { return memory_limits[gpu]; }
