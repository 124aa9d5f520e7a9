#include "cuda/work/stream.h"

#include <stdlib.h>

#include "cuda/contexts/current.h"
#include "cuda/driver/driver.h"
#include "cuda/memory/pools.h"
#include "cuda/work/capture.h"

enum { NON_BLOCKING_FLAG = 1, MAX_ENTRIES = 1024 };

static void dispose(void *stream) { free(((struct stream *)stream)->recent); }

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

static struct mark own_end(const struct stream *stream) {
    return stream->is_legacy ? stream->object.owner->blocking_tail : stream->tail;
}

struct mark stream_end(struct stream *stream) {
    struct context *context = stream->object.owner;
    if (stream->is_legacy || !stream->is_blocking) return own_end(stream);
    return queue_join(&context->queue, stream->tail, context->legacy_tail);
}

void stream_set_end(struct stream *stream, struct mark end) {
    struct context *context = stream->object.owner;
    if (stream->is_blocking) {
        bool covers_all = context->blocking_tail.number == own_end(stream).number;
        context->blocking_tail = covers_all ? end : queue_join(&context->queue, context->blocking_tail, end);
    }
    if (stream->is_legacy) context->legacy_tail = end;
    stream->tail = end;
}

void stream_wait_until(struct stream *stream, struct mark target) {
    stream_set_end(stream, queue_join(&stream->object.owner->queue, own_end(stream), target));
}

struct mark stream_enqueue(struct stream *stream, const struct work *works, size_t count) {
    struct mark end = stream_end(stream);
    for (size_t i = 0; i < count; i++) end = queue_submit(&stream->object.owner->queue, &works[i], end);
    stream_set_end(stream, end);
    return end;
}

CUresult stream_wait_for_room(struct stream *stream, struct mark entry) {
    if (stream->entry_count < MAX_ENTRIES) {
        stream->object.dispose = dispose;
        APPEND(stream->recent, stream->entry_count, entry);
        return CUDA_SUCCESS;
    }
    struct mark *slot = &stream->recent[stream->entry_count++ % MAX_ENTRIES], oldest = *slot;
    *slot = entry;
    return task_at(oldest) ? queue_wait(&stream->object.owner->queue, oldest) : CUDA_SUCCESS;
}

CUresult stream_submit_content(struct stream *stream, const struct content *content) {
    if (capture_of(stream)) return capture_add(stream, content);
    return stream_wait_for_room(stream, stream_enqueue(stream, content->works, content->work_count));
}

CUresult stream_submit(struct stream *stream, enum node_type type, const struct work *work) {
    return stream_submit_content(stream, &(struct content){type, work, .work_count = 1});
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
    TRY(staged_failure(__func__));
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

static CUresult ask_about_work(handle name, CUresult (*ask)(struct queue *, struct mark)) {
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
