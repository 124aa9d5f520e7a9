/* Finding and naming devices. */
#include <stdio.h>
#include <string.h>

#include "cuda/devices/visible.h"
#include "cuda/driver/driver.h"
#include "identity.h"

static CUresult check_query(int device, const void *answer) {
    CHECK_ARGUMENT(answer);
    return visible_check(device);
}

static CUresult give_text(const char *text, char *buffer, int size) {
    CHECK_ARGUMENT(size > 0);
    snprintf(buffer, size, "%s", text);
    return CUDA_SUCCESS;
}

ENTRY(cuDeviceGetCount, 2000, (int *count)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(count);
    *count = visible_count();
    return CUDA_SUCCESS;
}

ENTRY(cuDeviceGet, 2000, (int *device, int ordinal)) {
    ENTER_DRIVER();
    TRY(check_query(ordinal, device));
    *device = ordinal;
    return CUDA_SUCCESS;
}

ENTRY(cuDeviceGetName, 2000, (char *name, int size, int device)) {
    ENTER_DRIVER();
    TRY(check_query(device, name));
    return give_text(GPU_NAME, name, size);
}

ENTRY(cuDeviceGetUuid_v2, 11040, (uint8_t *uuid, int device)) {
    ENTER_DRIVER();
    TRY(check_query(device, uuid));
    memcpy(uuid, machine->description.uuids[visible_gpu(device)], UUID_BYTES);
    return CUDA_SUCCESS;
}

ENTRY(cuDeviceGetUuid, 9020, (uint8_t *uuid, int device)) { return cuDeviceGetUuid_v2(uuid, device); }

ENTRY(cuDeviceGetPCIBusId, 4010, (char *text, int size, int device)) {
    ENTER_DRIVER();
    TRY(check_query(device, text));
    char address[PCI_TEXT_SIZE];
    format_pci_address(visible_gpu(device), PCI_SHORT, address);
    return give_text(address, text, size);
}

ENTRY(cuDeviceGetByPCIBusId, 4010, (int *device, const char *address)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(device && address);
    for (int candidate = 0; candidate < visible_count(); candidate++) {
        if (!has_pci_address(visible_gpu(candidate), address)) continue;
        *device = candidate;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_INVALID_DEVICE;
}

ENTRY(cuDeviceTotalMem_v2, 3020, (size_t *bytes, int device)) {
    ENTER_DRIVER();
    TRY(check_query(device, bytes));
    *bytes = machine->description.memory;
    return CUDA_SUCCESS;
}
