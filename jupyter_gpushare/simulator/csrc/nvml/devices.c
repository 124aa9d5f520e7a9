/* Finding GPUs, and what never changes about them. */
#include <string.h>

#include "nvml/library.h"

enum { SHORT_BUS_ID_SIZE = 16, BUS_ID_SIZE = 32, FIRST_CAPABILITY_WITH_MIG = 8 };

struct pci_info {
    char short_bus_id[SHORT_BUS_ID_SIZE];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[BUS_ID_SIZE];
};

static bool has_uuid(int gpu, const char *text) {
    char uuid[UUID_TEXT_SIZE];
    format_uuid(gpu, uuid);
    return strcmp(uuid, text) == 0;
}

/* Also a GPU's index, which in a pod is not its number on the machine. */
static unsigned count_shown_before(int gpu) {
    unsigned count = 0;
    while (gpu-- > 0) count += machine_shows(gpu);
    return count;
}

static nvml_result give_handle(int gpu, nvml_device *device) {
    *device = &machine->cards[gpu];
    return check_device(*device, device);
}

static nvml_result find_device(bool (*matches)(int, const char *), const char *text, nvml_device *device) {
    TRY(check_call(device));
    if (!text) return NVML_INVALID_ARGUMENT;
    for (int gpu = 0; gpu < machine->description.gpus; gpu++)
        if (machine_shows(gpu) && matches(gpu, text)) return give_handle(gpu, device);
    return NVML_NOT_FOUND;
}

EXPORT nvml_result nvmlDeviceGetCount_v2(unsigned *count) {
    TRY(check_call(count));
    *count = count_shown_before(machine->description.gpus);
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlDeviceGetHandleByIndex_v2(unsigned index, nvml_device *device) {
    TRY(check_call(device));
    for (int gpu = 0; gpu < machine->description.gpus; gpu++)
        if (machine_shows(gpu) && count_shown_before(gpu) == index) return give_handle(gpu, device);
    return NVML_INVALID_ARGUMENT;
}

EXPORT nvml_result nvmlDeviceGetHandleByUUID(const char *uuid, nvml_device *device) {
    return find_device(has_uuid, uuid, device);
}

EXPORT nvml_result nvmlDeviceGetHandleByPciBusId_v2(const char *address, nvml_device *device) {
    return find_device(has_pci_address, address, device);
}

EXPORT nvml_result nvmlDeviceGetIndex(nvml_device device, unsigned *index) {
    TRY(check_device(device, index));
    *index = count_shown_before(gpu_of(device));
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlDeviceGetName(nvml_device device, char *name, unsigned size) {
    TRY(check_device(device, name));
    return give_text(GPU_NAME, name, size);
}

EXPORT nvml_result nvmlDeviceGetUUID(nvml_device device, char *text, unsigned size) {
    TRY(check_device(device, text));
    char uuid[UUID_TEXT_SIZE];
    format_uuid(gpu_of(device), uuid);
    return give_text(uuid, text, size);
}

EXPORT nvml_result nvmlDeviceGetPciInfo_v3(nvml_device device, struct pci_info *info) {
    TRY(check_device(device, info));
    *info = (struct pci_info){.bus = pci_bus(gpu_of(device))};
    format_pci_address(gpu_of(device), PCI_LONG, info->bus_id);
    char brief[PCI_TEXT_SIZE];
    format_pci_address(gpu_of(device), PCI_SHORT, brief);
    return give_text(brief, info->short_bus_id, sizeof info->short_bus_id);
}

EXPORT nvml_result nvmlDeviceGetComputeMode(nvml_device device, int *mode) {
    TRY(check_device(device, mode));
    *mode = compute_mode();
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlDeviceGetCudaComputeCapability(nvml_device device, int *major, int *minor) {
    TRY(check_device(device, major));
    TRY(check_call(minor));
    *major = machine->description.capability_major;
    *minor = machine->description.capability_minor;
    return NVML_SUCCESS;
}

EXPORT nvml_result nvmlDeviceGetMigMode(nvml_device device, unsigned *current, unsigned *pending) {
    TRY(check_device(device, current));
    TRY(check_call(pending));
    bool is_mig = machine->nvml_view.is_mig[gpu_of(device)];
    if (!is_mig && machine->description.capability_major < FIRST_CAPABILITY_WITH_MIG)
        return NVML_NOT_SUPPORTED;
    *current = *pending = is_mig;
    return NVML_SUCCESS;
}
