#include "cuda/devices/visible.h"

#include <stdlib.h>
#include <string.h>

#include "identity.h"

static struct gpu_list visible;

static int find_by_uuid_prefix(const struct gpu_list *list, const char *prefix, size_t length) {
    int found = NO_GPU;
    for (int i = 0; i < list->count; i++) {
        char uuid[UUID_TEXT_SIZE];
        format_uuid(list->gpus[i], uuid);
        if (strncmp(uuid, prefix, length) != 0) continue;
        if (found != NO_GPU) return NO_GPU;
        found = list->gpus[i];
    }
    return found;
}

static int find(const struct gpu_list *list, const char *name, size_t length) {
    if (strncmp(name, UUID_PREFIX, strlen(UUID_PREFIX)) == 0) return find_by_uuid_prefix(list, name, length);
    char *end;
    long number = strtol(name, &end, DECIMAL);
    return end == name || number < 0 || number >= list->count ? NO_GPU : list->gpus[number];
}

static CUresult choose_listed(const struct gpu_list *reachable, const char *entry) {
    for (int gpu; (gpu = find(reachable, entry, strcspn(entry, ","))) != NO_GPU; entry++) {
        for (int device = 0; device < visible.count; device++)
            if (visible.gpus[device] == gpu) return CUDA_ERROR_INVALID_DEVICE;
        visible.gpus[visible.count++] = gpu;
        if (!(entry = strchr(entry, ','))) break;
    }
    return CUDA_SUCCESS;
}

struct gpu_list visible_on_machine(void) {
    const char *order = getenv("CUDA_DEVICE_ORDER");
    bool in_bus_order = order && strcmp(order, "PCI_BUS_ID") == 0;
    struct gpu_list all = {.count = machine->description.gpus};
    for (int i = 0; i < all.count; i++)
        all.gpus[i] = in_bus_order ? i : machine->description.fastest_first[i];
    return all;
}

CUresult visible_choose(struct gpu_list offered) {
    struct gpu_list reachable = {0};
    for (int i = 0; i < offered.count; i++) {
        int gpu = offered.gpus[i];
        if (machine_shows(gpu) && !machine->faults.is_lost[gpu]) reachable.gpus[reachable.count++] = gpu;
    }
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    visible = list ? (struct gpu_list){0} : reachable;
    if (list) TRY(choose_listed(&reachable, list));
    return visible.count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

int visible_count(void) { return visible.count; }

CUresult visible_check(int device) {
    return device >= 0 && device < visible.count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

int visible_gpu(int device) { return visible.gpus[device]; }

int visible_find(const char *name, size_t length) { return find(&visible, name, length); }
