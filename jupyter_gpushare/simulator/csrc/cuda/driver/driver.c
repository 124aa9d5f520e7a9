#include "cuda/driver/driver.h"

#include "cuda/devices/visible.h"
#include "cuda/driver/process.h"
#include "cuda/mps/client.h"
#include "cuda/mps/limits.h"
#include "identity.h"

pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
_Thread_local bool in_host_function;

static _Atomic enum { FRESH, READY, FORKED } state;

static void after_fork_in_child(void) {
    mps_disconnect();
    if (state == READY) state = FORKED;
    if (state == FRESH) MUST(pthread_mutex_init(&driver_lock, NULL));
}

__attribute__((constructor)) static void watch_for_forks(void) {
    MUST(pthread_atfork(NULL, NULL, after_fork_in_child));
}

CUresult driver_check(void) {
    if (state != READY) return CUDA_ERROR_NOT_INITIALIZED;
    return in_host_function ? CUDA_ERROR_NOT_PERMITTED : CUDA_SUCCESS;
}

CUresult driver_enter(void) {
    TRY(driver_check());
    process_begin_call();
    MUST(pthread_mutex_lock(&driver_lock));
    return CUDA_SUCCESS;
}

void driver_leave(const CUresult *entered) {
    if (*entered != CUDA_SUCCESS) return;
    MUST(pthread_mutex_unlock(&driver_lock));
    process_end_call();
}

uint64_t this_thread(void) {
    static _Atomic uint64_t last_number;
    static _Thread_local uint64_t number;
    if (number == 0) number = ++last_number;
    return number;
}

static CUresult choose_devices(void) {
    TRY(mps_connect());
    TRY(visible_choose(mps_server() ? mps_gpus() : visible_on_machine()));
    mps_note_visible_gpus();
    if (mps_server()) mps_read_limits();
    return CUDA_SUCCESS;
}

static CUresult initialise(void) {
    if (state == READY) return CUDA_SUCCESS;
    if (!machine_open()) return CUDA_ERROR_NO_DEVICE;
    CUresult result = choose_devices();
    if (result == CUDA_SUCCESS) result = process_begin(mps_server() != 0);
    if (result == CUDA_SUCCESS)
        state = READY;
    else
        mps_disconnect();
    return result;
}

ENTRY(cuInit, 2000, (unsigned flags)) {
    CHECK_ARGUMENT(flags == 0);
    if (state == FORKED) return CUDA_ERROR_NOT_INITIALIZED;
    if (machine_open()) TRY(staged_failure(__func__));
    MUST(pthread_mutex_lock(&driver_lock));
    CUresult result = initialise();
    MUST(pthread_mutex_unlock(&driver_lock));
    return result;
}

ENTRY(cuDriverGetVersion, 2020, (int *version)) {
    TRY(staged_failure(__func__));
    CHECK_ARGUMENT(version);
    *version = driver_cuda_version();
    return CUDA_SUCCESS;
}
