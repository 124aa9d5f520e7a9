#include "nvml/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static pthread_mutex_t init_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int users;

nvml_result check_call(const void *answer) {
    if (users == 0) return NVML_UNINITIALIZED;
    return answer ? NVML_SUCCESS : NVML_INVALID_ARGUMENT;
}

nvml_result check_device(nvml_device device, const void *answer) {
    TRY(check_call(answer));
    for (int gpu = 0; gpu < machine->description.gpus; gpu++)
        if (device == &machine->cards[gpu])
            return machine->faults.is_lost[gpu] ? NVML_GPU_IS_LOST : NVML_SUCCESS;
    return NVML_INVALID_ARGUMENT;
}

bool is_hidden(nvml_device device, enum reading reading) {
    int gpu = gpu_of(device);
    if (reading == UTILISATION && machine->nvml_view.is_mig[gpu]) return true;
    return machine->nvml_view.hidden_readings[gpu] & reading;
}

nvml_result give_text(const char *text, char *buffer, unsigned size) {
    if (strlen(text) >= size) return NVML_INSUFFICIENT_SIZE;
    strcpy(buffer, text);
    return NVML_SUCCESS;
}

static nvml_result reach_machine(void) {
    if (!machine_open()) return NVML_DRIVER_NOT_LOADED;
    return machine->faults.nvml_is_broken ? NVML_LIBRARY_VERSION_MISMATCH : NVML_SUCCESS;
}

EXPORT nvml_result nvmlInit_v2(void) {
    MUST(pthread_mutex_lock(&init_lock));
    /* The real NVML loads the driver as it starts, which shuts out a gate that is not in yet. */
    (void)dlopen("libcuda.so.1", RTLD_LAZY);
    nvml_result result = reach_machine();
    if (result == NVML_SUCCESS) users++;
    MUST(pthread_mutex_unlock(&init_lock));
    return result;
}

EXPORT nvml_result nvmlInit(void) { return nvmlInit_v2(); }

EXPORT nvml_result nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    return nvmlInit_v2();
}

EXPORT nvml_result nvmlShutdown(void) {
    MUST(pthread_mutex_lock(&init_lock));
    bool in_use = users > 0;
    if (in_use) users--;
    MUST(pthread_mutex_unlock(&init_lock));
    return in_use ? NVML_SUCCESS : NVML_UNINITIALIZED;
}

EXPORT const char *nvmlErrorString(nvml_result result) {
    switch (result) {
    case NVML_SUCCESS: return "Success";
    case NVML_UNINITIALIZED: return "Uninitialized";
    case NVML_INVALID_ARGUMENT: return "Invalid Argument";
    case NVML_NOT_SUPPORTED: return "Not Supported";
    case NVML_NOT_FOUND: return "Not Found";
    case NVML_INSUFFICIENT_SIZE: return "Insufficient Size";
    case NVML_DRIVER_NOT_LOADED: return "Driver Not Loaded";
    case NVML_GPU_IS_LOST: return "GPU is lost";
    case NVML_LIBRARY_VERSION_MISMATCH: return "Driver/library version mismatch";
    case NVML_NO_MEMORY: return "Insufficient Memory";
    case NVML_ARGUMENT_VERSION_MISMATCH: return "Argument Version Mismatch";
    }
    return "Unknown Error";
}

EXPORT nvml_result nvmlSystemGetDriverVersion(char *version, unsigned size) {
    TRY(check_call(version));
    return give_text(machine->description.driver_release, version, size);
}

EXPORT nvml_result nvmlSystemGetNVMLVersion(char *version, unsigned size) {
    TRY(check_call(version));
    int length = snprintf(version, size, "%d.%s", driver_cuda_version() / CUDA_VERSIONS_PER_MAJOR,
                          machine->description.driver_release);
    return length >= 0 && (unsigned)length < size ? NVML_SUCCESS : NVML_INSUFFICIENT_SIZE;
}

EXPORT nvml_result nvmlSystemGetCudaDriverVersion_v2(int *version) {
    if (!version) return NVML_INVALID_ARGUMENT;
    *version = driver_cuda_version();
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlSystemGetCudaDriverVersion(int *version) {
    return nvmlSystemGetCudaDriverVersion_v2(version);
}
