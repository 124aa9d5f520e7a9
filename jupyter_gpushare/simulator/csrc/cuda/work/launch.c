/* Launches of GPU functions and of host functions. */
#include "cuda/work/launch.h"

#include <string.h>

#include "cuda/devices/attributes.h"
#include "cuda/driver/driver.h"
#include "cuda/work/stream.h"

/* The keys of a launch's `extra` list. */
enum { EXTRA_END, EXTRA_BUFFER, EXTRA_BUFFER_SIZE };

struct configuration {
    struct launch_shape shape;
    handle stream;
};

static double volume(struct dimensions size) { return (double)size.x * size.y * size.z; }

static uint64_t read_argument(const void *place, unsigned size) {
    uint32_t narrow;
    uint64_t wide;
    memcpy(size == sizeof narrow ? (void *)&narrow : (void *)&wide, place, size);
    return size == sizeof narrow ? narrow : wide;
}

static CUresult read_listed(const struct kernel *kernel, void **places, uint64_t *arguments) {
    for (int i = 0; i < MAX_PARAMETERS && kernel->parameter_sizes[i]; i++) {
        CHECK_ARGUMENT(places[i]);
        arguments[i] = read_argument(places[i], kernel->parameter_sizes[i]);
    }
    return CUDA_SUCCESS;
}

static CUresult read_packed(const struct kernel *kernel, void **extra, uint64_t *arguments) {
    const char *buffer = NULL;
    const size_t *buffer_size = NULL;
    for (; (uintptr_t)extra[0] != EXTRA_END; extra += 2) {
        if ((uintptr_t)extra[0] == EXTRA_BUFFER) buffer = extra[1];
        if ((uintptr_t)extra[0] == EXTRA_BUFFER_SIZE) buffer_size = extra[1];
    }
    CHECK_ARGUMENT(buffer && buffer_size);
    size_t offset = 0;
    for (int i = 0; i < MAX_PARAMETERS && kernel->parameter_sizes[i]; i++) {
        unsigned size = kernel->parameter_sizes[i];
        offset = round_up(offset, size);
        CHECK_ARGUMENT(offset + size <= *buffer_size);
        arguments[i] = read_argument(buffer + offset, size);
        offset += size;
    }
    return CUDA_SUCCESS;
}

CUresult launch_plan(struct call *call, void **places, void **extra, struct work *work) {
    const struct function *function = object_require(FUNCTION, call->function);
    if (!function) return CUDA_ERROR_INVALID_HANDLE;
    call->context = function->object.owner->object.handle;
    double threads = volume(call->shape.block);
    CHECK_ARGUMENT(volume(call->shape.grid) > 0 && threads > 0 && threads <= MAX_THREADS_PER_BLOCK);
    CHECK_ARGUMENT(!places != !extra);
    const struct kernel *kernel = function->kernel;
    TRY(places ? read_listed(kernel, places, call->arguments) : read_packed(kernel, extra, call->arguments));
    *work = kernel->plan(call->arguments);
    return CUDA_SUCCESS;
}

static CUresult launch(const struct configuration *configuration, handle default_stream, handle name,
                       void **places, void **extra) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(configuration);
    struct stream *stream;
    TRY(stream_find_for_work(OR_DEFAULT(configuration->stream), &stream));
    struct work work;
    struct content content = {KERNEL_NODE, &work, 1, .call = {name, .shape = configuration->shape}};
    TRY(launch_plan(&content.call, places, extra, &work));
    if (content.call.context != stream->object.owner->object.handle) return CUDA_ERROR_INVALID_HANDLE;
    return stream_submit_content(stream, &content);
}

static CUresult launch_on_host(handle name, void (*function)(void *), void *argument) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(function);
    struct stream *stream;
    TRY(stream_find_for_work(name, &stream));
    struct work work = {CALL_HOST, SHORTEST_WORK, .host_function = function, .argument = argument};
    return stream_submit(stream, HOST_NODE, &work);
}

#define SHAPE_PARAMETERS                                                                                     \
    unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z, \
        unsigned shared_bytes, handle stream
#define SHAPE \
    (&(struct configuration){{{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes}, stream})

STREAM_ENTRY(cuLaunchKernel, _ptsz, 4000, (handle function, SHAPE_PARAMETERS, void **places, void **extra),
             launch(SHAPE, default_stream, function, places, extra))
STREAM_ENTRY(cuLaunchCooperativeKernel, _ptsz, 9000, (handle function, SHAPE_PARAMETERS, void **places),
             launch(SHAPE, default_stream, function, places, NULL))
STREAM_ENTRY(cuLaunchKernelEx, _ptsz, 11060,
             (const struct configuration *configuration, handle function, void **places, void **extra),
             launch(configuration, default_stream, function, places, extra))
STREAM_ENTRY(cuLaunchHostFunc, _ptsz, 10000, (handle stream, void (*function)(void *), void *argument),
             launch_on_host(OR_DEFAULT(stream), function, argument))
