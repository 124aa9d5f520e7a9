/* The GPU functions that the simulator can run. It knows them by name, in any module. */
#pragma once

#include "cuda/work/work.h"

enum { KERNEL_COUNT = 5, MAX_PARAMETERS = 4 };

struct kernel {
    const char *name;
    unsigned parameter_sizes[MAX_PARAMETERS]; /* 0 after the last */
    struct work (*plan)(const uint64_t *arguments);
};

extern const struct kernel kernels[KERNEL_COUNT];
