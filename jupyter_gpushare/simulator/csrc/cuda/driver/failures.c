#include "cuda/driver/failures.h"

#include <string.h>
#include <unistd.h>

#include "machine.h"

static bool applies(const struct failure *failure, const char *symbol) {
    if (failure->times == 0) return false;
    size_t length = strcspn(symbol, "_");
    return strnlen(failure->name, sizeof failure->name) == length &&
           strncmp(failure->name, symbol, length) == 0 && (failure->pid == 0 || failure->pid == getpid());
}

CUresult staged_failure(const char *symbol) {
    if (!machine) return CUDA_SUCCESS;
    for (int i = 0; i < MAX_FAILURES && machine->failures[i].name[0]; i++) {
        struct failure *failure = &machine->failures[i];
        if (!applies(failure, symbol)) continue;
        int64_t beyond = atomic_fetch_add(&failure->calls, 1) - failure->after;
        if (beyond >= 0 && beyond < failure->times) return (CUresult)failure->code;
    }
    return CUDA_SUCCESS;
}
