/* Device attributes: those of a modest data-centre card. Any that is not listed is 0, "not supported". */
#include "cuda/devices/attributes.h"

#include "cuda/devices/visible.h"
#include "cuda/driver/driver.h"
#include "cuda/mps/client.h"
#include "cuda/mps/limits.h"
#include "identity.h"

enum { KIB = 1024, FIRST_CUDA_WITH_MPS_ATTRIBUTE = 12030 };

enum {
    MULTIPROCESSORS_ATTRIBUTE = 16,
    COMPUTE_MODE_ATTRIBUTE = 20,
    PCI_BUS_ATTRIBUTE = 33,
    CAPABILITY_MAJOR_ATTRIBUTE = 75,
    CAPABILITY_MINOR_ATTRIBUTE = 76,
    MPS_ATTRIBUTE = 133,
    LAST_ATTRIBUTE = 147,
};

static const int values[LAST_ATTRIBUTE + 1] = {
    [1] = MAX_THREADS_PER_BLOCK,
    [2] = MAX_THREADS_PER_BLOCK, /* block size: x, y, z */
    [3] = MAX_THREADS_PER_BLOCK,
    [4] = 64,
    [5] = INT32_MAX, /* grid size: x, y, z */
    [6] = UINT16_MAX,
    [7] = UINT16_MAX,
    [8] = 48 * KIB,   /* shared memory per block */
    [9] = 64 * KIB,   /* constant memory */
    [10] = 32,        /* warp size */
    [11] = INT32_MAX, /* pitch */
    [12] = 64 * KIB,  /* registers per block */
    [13] = 1400000,   /* clock, kHz */
    [15] = true,      /* copies overlap launches */
    [19] = true,      /* maps host memory */
    [31] = true,           /* concurrent launches */
    [36] = 1000000,        /* memory clock, kHz */
    [37] = 2048,           /* memory bus, bits */
    [38] = 16 * KIB * KIB, /* L2 cache */
    [39] = THREADS_PER_MULTIPROCESSOR,
    [40] = 2,              /* copy engines */
    [41] = true,           /* unified addressing */
    [81] = 164 * KIB, /* shared memory per multiprocessor */
    [82] = 64 * KIB,  /* registers per multiprocessor */
    [83] = true,      /* managed memory */
    [90] = true,      /* preemption */
    [95] = true,      /* cooperative launches */
    [97] = 163 * KIB, /* shared memory per block, on request */
    [102] = true,     /* virtual memory management */
    [103] = true,     /* memory can be exported as a file */
    [106] = 32,       /* blocks per multiprocessor */
    [110] = true,     /* mapped memory suits GPUDirect RDMA */
    [115] = true,     /* memory pools */
};

static int value_of(int attribute, int device) {
    switch (attribute) {
    case MULTIPROCESSORS_ATTRIBUTE: return mps_limit_multiprocessors(MULTIPROCESSORS);
    case COMPUTE_MODE_ATTRIBUTE: return compute_mode();
    case PCI_BUS_ATTRIBUTE: return pci_bus(visible_gpu(device));
    case CAPABILITY_MAJOR_ATTRIBUTE: return machine->description.capability_major;
    case CAPABILITY_MINOR_ATTRIBUTE: return machine->description.capability_minor;
    case MPS_ATTRIBUTE: return mps_server() != 0;
    default: return values[attribute];
    }
}

ENTRY(cuDeviceGetAttribute, 2000, (int *value, int attribute, int device)) {
    ENTER_DRIVER();
    TRY(visible_check(device));
    CHECK_ARGUMENT(value && attribute > 0 && attribute <= LAST_ATTRIBUTE);
    CHECK_ARGUMENT(attribute < MPS_ATTRIBUTE || driver_cuda_version() >= FIRST_CUDA_WITH_MPS_ATTRIBUTE);
    *value = value_of(attribute, device);
    return CUDA_SUCCESS;
}

ENTRY(cuDeviceComputeCapability, 2000, (int *major, int *minor, int device)) {
    ENTER_DRIVER();
    TRY(visible_check(device));
    CHECK_ARGUMENT(major && minor);
    *major = machine->description.capability_major;
    *minor = machine->description.capability_minor;
    return CUDA_SUCCESS;
}
