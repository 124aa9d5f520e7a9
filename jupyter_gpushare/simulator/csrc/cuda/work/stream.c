#include "cuda/work/stream.h"

#include "cuda/contexts/current.h"
#include "cuda/driver/driver.h"
#include "cuda/memory/pools.h"
#include "cuda/work/capture.h"

enum { NON_BLOCKING_FLAG = 1 };

static struct stream *find_default(struct context *context, bool is_legacy) {
    uint64_t thread = is_legacy ? 0 : this_thread();
    struct stream *stream = context->default_streams;
    while (stream && stream->thread != thread) stream = stream->next_default;
    if (stream || !(stream = object_create(STREAM, sizeof *stream, context))) return stream;
    stream->is_legacy = is_legacy;
    stream->is_blocking = true;
    stream->thread = thread;
    stream->next_default = context->default_streams;
    return context->default_streams = stream;
}

CUresult stream_find(handle name, struct stream **stream) {
    if (name > PER_THREAD_STREAM) {
        *stream = object_require(STREAM, name);
        return queue_fault(&(*stream)->object.owner->queue);
    }
    struct context *context;
    TRY(current_context(&context));
    *stream = find_default(context, name != PER_THREAD_STREAM);
    return *stream ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult stream_find_for_work(handle name, struct stream **stream) {
    TRY(stream_find(name, stream));
    return capture_check_use(*stream);
}

static position own_end(const struct stream *stream) {
    return stream->is_legacy ? stream->object.owner->blocking_tail : stream->tail;
}

void stream_wait_until(struct stream *stream, position target) {
    struct context *context = stream->object.owner;
    stream->tail = larger(stream->tail, target);
    if (stream->is_blocking) context->blocking_tail = larger(context->blocking_tail, target);
    if (stream->is_legacy) context->legacy_tail = context->blocking_tail;
}

position stream_enqueue(struct stream *stream, const struct work *work, const struct step *steps,
                        size_t step_count) {
    struct context *context = stream->object.owner;
    position after = larger(own_end(stream), stream->is_blocking ? context->legacy_tail : 0);
    position end = queue_submit(&context->queue, after, work, steps, step_count);
    stream_wait_until(stream, end);
    return end;
}

CUresult stream_submit(struct stream *stream, const struct work *work) {
    if (capture_of(stream)) return capture_add(stream, work);
    stream_enqueue(stream, work, NULL, 0);
    return queue_wait_for_room(&stream->object.owner->queue);
}

ENTRY(cuStreamCreate, 2000, (handle *name, unsigned flags)) {
    ENTER_DRIVER();
    struct context *context;
    TRY(current_context(&context));
    CHECK_ARGUMENT(name && flags <= NON_BLOCKING_FLAG);
    struct stream *stream = object_create(STREAM, sizeof *stream, context);
    if (!stream) return CUDA_ERROR_OUT_OF_MEMORY;
    stream->is_blocking = flags != NON_BLOCKING_FLAG;
    *name = stream->object.handle;
    return CUDA_SUCCESS;
}

ENTRY(cuStreamCreateWithPriority, 5050, (handle *name, unsigned flags, int priority)) {
    (void)priority;
    return cuStreamCreate(name, flags);
}

ENTRY(cuStreamDestroy_v2, 4000, (handle name)) {
    ENTER_DRIVER();
    if (name <= PER_THREAD_STREAM) return CUDA_ERROR_INVALID_HANDLE;
    struct stream *stream = object_require(STREAM, name);
    capture_lose_stream(stream);
    object_destroy(&stream->object);
    return CUDA_SUCCESS;
}

ENTRY(cuStreamDestroy, 2000, (handle name)) { return cuStreamDestroy_v2(name); }

static CUresult ask_about_work(handle name, CUresult (*ask)(struct queue *, position)) {
    ENTER_DRIVER();
    struct stream *stream;
    TRY(stream_find_for_work(name, &stream));
    TRY(capture_forbid_on(stream));
    TRY(capture_check_unsafe_call());
    return ask(&stream->object.owner->queue, own_end(stream));
}

static CUresult get_context(handle name, handle *context, handle *green_context) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(context);
    struct stream *stream;
    TRY(stream_find(name, &stream));
    *context = stream->object.owner->object.handle;
    if (green_context) *green_context = 0;
    return CUDA_SUCCESS;
}

static CUresult get_flags(handle name, unsigned *flags) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(flags);
    struct stream *stream;
    TRY(stream_find(name, &stream));
    *flags = stream->is_blocking ? 0 : NON_BLOCKING_FLAG;
    return CUDA_SUCCESS;
}

STREAM_ENTRY(cuStreamQuery, _ptsz, 2000, (handle stream), ask_about_work(OR_DEFAULT(stream), queue_query))
STREAM_ENTRY(cuStreamSynchronize, _ptsz, 2000, (handle stream),
             ask_about_work(OR_DEFAULT(stream), wait_and_trim_pools))
STREAM_ENTRY(cuStreamGetFlags, _ptsz, 5050, (handle stream, unsigned *flags),
             get_flags(OR_DEFAULT(stream), flags))
STREAM_ENTRY(cuStreamGetCtx, _ptsz, 9020, (handle stream, handle *context),
             get_context(OR_DEFAULT(stream), context, NULL))
STREAM_ENTRY(cuStreamGetCtx_v2, _ptsz, 12050, (handle stream, handle *context, handle *green_context),
             get_context(OR_DEFAULT(stream), context, green_context))
