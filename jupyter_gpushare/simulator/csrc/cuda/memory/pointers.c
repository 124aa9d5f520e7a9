/* What the driver can say about an address. */
#include <string.h>

#include "cuda/contexts/current.h"
#include "cuda/driver/driver.h"
#include "cuda/memory/physical.h"
#include "cuda/memory/pools.h"
#include "cuda/memory/regions.h"
#include "cuda/memory/reservations.h"

enum attribute {
    OWNING_CONTEXT = 1,
    MEMORY_TYPE = 2,
    DEVICE_POINTER = 3,
    HOST_POINTER = 4,
    SYNCHRONISES = 6,
    BUFFER_NUMBER = 7,
    IS_MANAGED = 8,
    DEVICE_ORDINAL = 9,
    SUITS_LEGACY_IPC = 10,
    RANGE_START = 11,
    RANGE_SIZE = 12,
    IS_MAPPED = 13,
    HANDLE_TYPES = 14,
    ACCESS_FLAGS = 16,
    OWNING_POOL = 17,
    MAPPING_SIZE = 18,
    MAPPING_START = 19,
};

enum { HOST_MEMORY = 1, DEVICE_MEMORY = 2, NO_ORDINAL = -2 };

/* 0 for an attribute that is not simulated. */
static size_t size_of(enum attribute attribute) {
    switch (attribute) {
    case MEMORY_TYPE:
    case SYNCHRONISES:
    case IS_MANAGED:
    case DEVICE_ORDINAL:
    case SUITS_LEGACY_IPC:
    case IS_MAPPED:
    case ACCESS_FLAGS: return sizeof(uint32_t);
    case OWNING_CONTEXT:
    case DEVICE_POINTER:
    case HOST_POINTER:
    case BUFFER_NUMBER:
    case RANGE_START:
    case RANGE_SIZE:
    case HANDLE_TYPES:
    case OWNING_POOL:
    case MAPPING_SIZE:
    case MAPPING_START: return sizeof(uint64_t);
    }
    return 0;
}

static uint64_t describe_region(const struct region *region, enum attribute attribute, const void *address) {
    struct context *context;
    switch (attribute) {
    case OWNING_CONTEXT: return region->owner ? region->owner->object.handle : 0;
    case MEMORY_TYPE: return region->place == DEVICE ? DEVICE_MEMORY : HOST_MEMORY;
    case DEVICE_POINTER: return (uintptr_t)address;
    case HOST_POINTER: return region->place != DEVICE || region->origin == MANAGED ? (uintptr_t)address : 0;
    case BUFFER_NUMBER: return region->number;
    case IS_MANAGED: return region->origin == MANAGED;
    case DEVICE_ORDINAL: return region->device;
    case SUITS_LEGACY_IPC: return region->place == DEVICE && region->origin == ALLOCATED;
    case RANGE_START:
    case MAPPING_START: return (uintptr_t)region->start;
    case RANGE_SIZE:
    case MAPPING_SIZE: return region->bytes;
    case IS_MAPPED: return true;
    case HANDLE_TYPES: return region->origin == MAPPED ? region->physical->properties.handle_types : 0;
    case ACCESS_FLAGS:
        return current_context(&context) == CUDA_SUCCESS ? access_of(context, region, BY_LAUNCH) : NO_ACCESS;
    case OWNING_POOL: return region->origin == POOLED ? region->pool->object.handle : 0;
    case SYNCHRONISES: break;
    }
    return 0;
}

/* False if the attribute does not apply to this address. The value is then the one for "none". */
static bool describe(const void *address, enum attribute attribute, uint64_t *value) {
    const struct reservation *reservation = reservation_at(address);
    const struct region *region = region_at(address);
    if (reservation && (attribute == RANGE_START || attribute == RANGE_SIZE)) {
        *value = attribute == RANGE_START ? (uintptr_t)reservation->start : reservation->bytes;
        return true;
    }
    if (!region) {
        *value = attribute == DEVICE_ORDINAL ? NO_ORDINAL : 0;
        return reservation && attribute == IS_MAPPED;
    }
    *value = describe_region(region, attribute, address);
    return attribute != HOST_POINTER || *value != 0;
}

static void give(void *answer, enum attribute attribute, uint64_t wide) {
    uint32_t narrow = wide;
    size_t size = size_of(attribute);
    memcpy(answer, size == sizeof narrow ? (void *)&narrow : (void *)&wide, size);
}

ENTRY(cuPointerGetAttribute, 4000, (void *answer, enum attribute attribute, const void *address)) {
    ENTER_DRIVER();
    uint64_t value;
    CHECK_ARGUMENT(answer && size_of(attribute) > 0 && describe(address, attribute, &value));
    give(answer, attribute, value);
    return CUDA_SUCCESS;
}

ENTRY(cuPointerGetAttributes, 7000,
      (unsigned count, const enum attribute *attributes, void **answers, const void *address)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(count > 0 && attributes && answers);
    for (unsigned i = 0; i < count; i++) {
        CHECK_ARGUMENT(answers[i] && size_of(attributes[i]) > 0);
        uint64_t value;
        (void)describe(address, attributes[i], &value);
        give(answers[i], attributes[i], value);
    }
    return CUDA_SUCCESS;
}

/* Nothing is simulated of its effect. */
ENTRY(cuPointerSetAttribute, 6000, (const void *value, enum attribute attribute, const void *address)) {
    ENTER_DRIVER();
    const struct region *region = region_at(address);
    CHECK_ARGUMENT(value && attribute == SYNCHRONISES && region);
    return region->origin == MAPPED ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

ENTRY(cuMemGetAddressRange_v2, 3020, (void **start, size_t *bytes, const void *address)) {
    ENTER_DRIVER();
    const struct region *region = region_at(address);
    if (!region) return CUDA_ERROR_NOT_FOUND;
    if (start) *start = region->start;
    if (bytes) *bytes = region->bytes;
    return CUDA_SUCCESS;
}
