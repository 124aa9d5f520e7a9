#include "cuda/driver/driver.h"

#define RESULT_ROW(name, code, text) {name, #name, text},

static const struct explanation {
    CUresult result;
    const char *name, *text;
} explanations[] = {EACH_RESULT(RESULT_ROW)};

static struct explanation explain(CUresult result) {
    for (size_t i = 0; i < COUNT_OF(explanations); i++)
        if (explanations[i].result == result) return explanations[i];
    return (struct explanation){result, NULL, NULL};
}

ENTRY(cuGetErrorName, 6000, (CUresult result, const char **name)) {
    CHECK_ARGUMENT(name);
    *name = explain(result).name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

ENTRY(cuGetErrorString, 6000, (CUresult result, const char **text)) {
    CHECK_ARGUMENT(text);
    *text = explain(result).text;
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
