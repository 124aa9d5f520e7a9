/* Arrays take a context's memory, and hold no bytes. */
#include "cuda/contexts/current.h"
#include "cuda/driver/driver.h"
#include "cuda/memory/regions.h"
#include "cuda/work/capture.h"

enum format { U8 = 0x01, U16 = 0x02, U32 = 0x03, I8 = 0x08, I16 = 0x09, I32 = 0x0a, F16 = 0x10, F32 = 0x20 };

/* These two are laid out as the driver's callers give them. */
struct flat_shape {
    size_t width, height;
    enum format format;
    unsigned channels;
};

struct shape {
    size_t width, height, depth;
    enum format format;
    unsigned channels, flags;
};

struct array {
    struct object object;
    size_t bytes;
};

/* 0 for a format that is not simulated. */
static size_t channel_size(enum format format) {
    switch (format) {
    case U8:
    case I8: return sizeof(uint8_t);
    case U16:
    case I16:
    case F16: return sizeof(uint16_t);
    case U32:
    case I32:
    case F32: return sizeof(uint32_t);
    }
    return 0;
}

static CUresult measure(const struct shape *shape, size_t *bytes) {
    CHECK_ARGUMENT(shape->width > 0);
    CHECK_ARGUMENT(shape->channels == 1 || shape->channels == 2 || shape->channels == 4);
    *bytes = channel_size(shape->format) * shape->channels;
    if (*bytes == 0) return CUDA_ERROR_NOT_SUPPORTED;
    const size_t extents[] = {shape->width, shape->height, shape->depth};
    for (size_t i = 0; i < COUNT_OF(extents); i++)
        CHECK_ARGUMENT(extents[i] == 0 || !__builtin_mul_overflow(*bytes, extents[i], bytes));
    return *bytes > LARGEST_REGION ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

static CUresult create(handle *name, const struct shape *shape) {
    struct context *context;
    TRY(current_context(&context));
    size_t bytes;
    TRY(measure(shape, &bytes));
    TRY(capture_check_unsafe_call());
    TRY(context_charge(context, bytes));
    struct array *array = object_create(ARRAY, sizeof *array, context);
    if (!array) {
        context_refund(context, bytes);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    array->bytes = bytes;
    *name = array->object.handle;
    return CUDA_SUCCESS;
}

ENTRY(cuArrayCreate_v2, 3020, (handle *name, const struct flat_shape *flat)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(name && flat);
    return create(name, &(struct shape){flat->width, flat->height, 0, flat->format, flat->channels, 0});
}

ENTRY(cuArray3DCreate_v2, 3020, (handle *name, const struct shape *shape)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(name && shape);
    return create(name, shape);
}

ENTRY(cuArrayDestroy, 2000, (handle name)) {
    ENTER_DRIVER();
    struct array *array = object_require(ARRAY, name);
    if (!array) return CUDA_ERROR_INVALID_HANDLE;
    TRY(capture_check_unsafe_call());
    context_refund(array->object.owner, array->bytes);
    object_destroy(&array->object);
    return CUDA_SUCCESS;
}
