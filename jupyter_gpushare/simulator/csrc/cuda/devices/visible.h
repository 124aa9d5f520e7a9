/* Which GPUs this process sees, and in which order. A `device` is CUDA's number, a `gpu` is the machine's. */
#pragma once

#include "cuda/driver/results.h"
#include "machine.h"

struct gpu_list {
    int32_t count;
    int32_t gpus[MAX_GPUS];
};

/* Every GPU, in the order that CUDA_DEVICE_ORDER asks for. */
struct gpu_list visible_on_machine(void);

/* Applies CUDA_VISIBLE_DEVICES to those of the offered GPUs that this process can reach. */
CUresult visible_choose(struct gpu_list offered);

int visible_count(void);
CUresult visible_check(int device);
int visible_gpu(int device);

/* The visible GPU that the first `length` characters name, by device number or UUID, or NO_GPU. */
int visible_find(const char *name, size_t length);
