/* GPM: how busy a card's parts were between two samples. The parts' shares of the busy time are invented. */
#include <stdlib.h>

#include "nvml/library.h"

enum { GPM_VERSION = 1, FIRST_CAPABILITY_WITH_GPM = 9, FIRST_CUDA_WITH_GPM = 11080 };
enum { SM_METRIC = 2, TENSOR_METRIC = 5, DRAM_METRIC = 10 };
enum { SM_SHARE = 100, TENSOR_SHARE = 50, DRAM_SHARE = 25 };

struct sample {
    const struct card *card;
    nanoseconds time, busy;
};

struct support {
    unsigned version, is_supported;
};

struct metric {
    unsigned id;
    nvml_result result;
    double percent;
    const char *short_name, *long_name, *unit;
};

struct request {
    unsigned version, count;
    const struct sample *first, *second;
    struct metric metrics[];
};

static bool has_gpm(nvml_device device) {
    return machine->description.capability_major >= FIRST_CAPABILITY_WITH_GPM &&
           driver_cuda_version() >= FIRST_CUDA_WITH_GPM && !is_hidden(device, UTILISATION);
}

EXPORT nvml_result nvmlGpmQueryDeviceSupport(nvml_device device, struct support *support) {
    TRY(check_device(device, support));
    if (support->version != GPM_VERSION) return NVML_ARGUMENT_VERSION_MISMATCH;
    support->is_supported = has_gpm(device);
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlGpmSampleAlloc(struct sample **sample) {
    TRY(check_call(sample));
    *sample = calloc(1, sizeof **sample);
    return *sample ? NVML_SUCCESS : NVML_NO_MEMORY;
}

EXPORT nvml_result nvmlGpmSampleFree(struct sample *sample) {
    TRY(check_call(sample));
    free(sample);
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlGpmSampleGet(nvml_device device, struct sample *sample) {
    TRY(check_device(device, sample));
    if (!has_gpm(device)) return NVML_NOT_SUPPORTED;
    uint64_t ticket = card_enter(device);
    *sample = (struct sample){device, device->now, device->busy};
    card_leave(device, ticket);
    return NVML_SUCCESS;
}

/* 0 for a metric that is not simulated. */
static int share_of(unsigned metric) {
    switch (metric) {
    case SM_METRIC: return SM_SHARE;
    case TENSOR_METRIC: return TENSOR_SHARE;
    case DRAM_METRIC: return DRAM_SHARE;
    default: return 0;
    }
}

EXPORT nvml_result nvmlGpmMetricsGet(struct request *request) {
    TRY(check_call(request));
    if (request->version != GPM_VERSION) return NVML_ARGUMENT_VERSION_MISMATCH;
    const struct sample *first = request->first, *second = request->second;
    if (!first || !second || !first->card || first->card != second->card || first->time >= second->time)
        return NVML_INVALID_ARGUMENT;
    double busy = (double)(second->busy - first->busy) / (second->time - first->time);
    for (unsigned i = 0; i < request->count; i++) {
        struct metric *metric = &request->metrics[i];
        metric->result = share_of(metric->id) ? NVML_SUCCESS : NVML_NOT_SUPPORTED;
        metric->percent = busy * share_of(metric->id);
    }
    return NVML_SUCCESS;
}
