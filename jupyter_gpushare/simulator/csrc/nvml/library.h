/* NVML's results and handles, and whether it has been initialised. */
#pragma once

#include "identity.h"

typedef enum {
    NVML_SUCCESS = 0,
    NVML_UNINITIALIZED = 1,
    NVML_INVALID_ARGUMENT = 2,
    NVML_NOT_SUPPORTED = 3,
    NVML_NOT_FOUND = 6,
    NVML_INSUFFICIENT_SIZE = 7,
    NVML_DRIVER_NOT_LOADED = 9,
    NVML_GPU_IS_LOST = 15,
    NVML_LIBRARY_VERSION_MISMATCH = 18,
    NVML_NO_MEMORY = 20,
    NVML_ARGUMENT_VERSION_MISMATCH = 25,
} nvml_result;

/* A device handle is the address of its card. */
typedef struct card *nvml_device;

#define TRY(call)                                    \
    do {                                             \
        nvml_result outcome = (call);                \
        if (outcome != NVML_SUCCESS) return outcome; \
    } while (0)

/* Both also check that NVML is initialised, and that the answer has somewhere to go. */
nvml_result check_call(const void *answer);
nvml_result check_device(nvml_device device, const void *answer);

bool is_hidden(nvml_device device, enum reading reading);

nvml_result give_text(const char *text, char *buffer, unsigned size);
