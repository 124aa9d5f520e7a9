/* Modules of PTX text, of which only the target and the names of the entries are read. */
#pragma once

#include "cuda/work/kernels.h"

struct function {
    struct object object;
    const struct kernel *kernel;
};
