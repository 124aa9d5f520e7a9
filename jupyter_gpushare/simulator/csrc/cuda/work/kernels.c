#include "cuda/work/kernels.h"

/* Keeps a full queue of the longest launches within the range of the clock. */
#define LONGEST_SPIN (24 * 3600 * SECOND)

enum { MULTIPLICATIONS_PER_NANOSECOND = 100, NANOSECONDS_PER_ROUND = 100, TRAFFIC_PER_SWAPPED_BYTE = 4 };

static struct work plan_spin(const uint64_t *arguments) {
    nanoseconds asked = arguments[0] < LONGEST_SPIN ? (nanoseconds)arguments[0] : LONGEST_SPIN;
    return (struct work){.duration = larger(asked, SHORTEST_WORK)};
}

static struct work plan_add(const uint64_t *arguments) {
    size_t bytes = arguments[1] * sizeof(uint32_t);
    return (struct work){
        .effect = ADD,
        .duration = time_in_device_memory(bytes),
        .target = (void *)(uintptr_t)arguments[0],
        .bytes = bytes,
        .target_is_mapped = bytes > 0,
        .value = arguments[2],
    };
}

static struct work plan_product(const uint64_t *arguments) {
    /* Beyond any card's memory, yet safe from overflow. */
    const int64_t largest_order = 1 << 20;
    int64_t order = smaller(arguments[3], largest_order);
    if (order == 0) return (struct work){.duration = SHORTEST_WORK};
    return (struct work){
        .effect = MULTIPLY,
        .duration = SHORTEST_WORK + order * order * order / MULTIPLICATIONS_PER_NANOSECOND,
        .source = (void *)(uintptr_t)arguments[0],
        .second_source = (void *)(uintptr_t)arguments[1],
        .target = (void *)(uintptr_t)arguments[2],
        .bytes = order * order * sizeof(float),
        .source_is_mapped = true,
        .target_is_mapped = true,
        .value = order,
    };
}

static struct work plan_stress_compute(const uint64_t *arguments) {
    return (struct work){.duration = SHORTEST_WORK + (nanoseconds)arguments[1] * NANOSECONDS_PER_ROUND};
}

/* Nobody reads the stressor's buffer, so no byte is moved. It must still be mapped. */
static struct work plan_stress_bandwidth(const uint64_t *arguments) {
    const uint64_t most_bytes = UINT64_C(1) << 48;
    uint64_t swapped = arguments[3] < most_bytes ? arguments[3] : most_bytes;
    return (struct work){
        .duration = time_in_device_memory(TRAFFIC_PER_SWAPPED_BYTE * swapped),
        .target = (void *)(uintptr_t)arguments[0],
        .bytes = 2 * arguments[1],
        .target_is_mapped = true,
    };
}

const struct kernel kernels[KERNEL_COUNT] = {
    {"spin", {sizeof(uint64_t)}, plan_spin},
    {"add", {sizeof(uint64_t), sizeof(uint32_t), sizeof(uint32_t)}, plan_add},
    {"checked_product",
     {sizeof(uint64_t), sizeof(uint64_t), sizeof(uint64_t), sizeof(uint32_t)},
     plan_product},
    {"stress_compute", {sizeof(uint64_t), sizeof(uint32_t)}, plan_stress_compute},
    {"stress_bandwidth",
     {sizeof(uint64_t), sizeof(uint64_t), sizeof(uint64_t), sizeof(uint64_t)},
     plan_stress_bandwidth},
};
