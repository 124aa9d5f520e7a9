#include "cuda/work/capture.h"

#include <stdlib.h>

#include "cuda/driver/driver.h"
#include "cuda/work/graph.h"

enum mode { GLOBAL, THREAD_LOCAL, RELAXED };
enum status { NOT_CAPTURING, CAPTURING, SPOILED };
enum { FIRST_CAPACITY = 16 };

struct capture {
    LIST_ENTRY(capture) link;
    uint64_t number, thread;
    enum mode mode;
    struct context *context;
    handle origin;
    bool is_spoiled, has_blocking_stream;
    int unjoined_streams;
    struct step *steps;
    size_t step_count, capacity;
};

static LIST_HEAD(, capture) captures;
static _Thread_local enum mode thread_mode;

static struct capture *find_capture(uint64_t number) {
    struct capture *capture;
    LIST_FOREACH(capture, &captures, link)
        if (capture->number == number) return capture;
    return NULL;
}

struct capture *capture_of(const struct stream *stream) { return find_capture(stream->captured.capture); }

static void discard(struct capture *capture) {
    LIST_REMOVE(capture, link);
    free(capture->steps);
    free(capture);
}

static CUresult spoil(struct capture *capture, CUresult reason) {
    if (capture) capture->is_spoiled = true;
    return reason;
}

static void enlist(struct capture *capture, struct stream *stream) {
    stream->captured = (struct capture_point){capture->number, 0, stream->object.handle};
    stream->is_unjoined = false;
    capture->has_blocking_stream |= stream->is_blocking;
}

/* A forked stream is unjoined while it has work that no other stream has waited for. */
static void set_unjoined(struct capture *capture, struct stream *stream, bool is_unjoined) {
    if (stream->object.handle == capture->origin) return;
    capture->unjoined_streams += is_unjoined - stream->is_unjoined;
    stream->is_unjoined = is_unjoined;
}

CUresult capture_add(struct stream *stream, const struct work *work) {
    struct capture *capture = capture_of(stream);
    if (capture->step_count == capture->capacity) {
        size_t wanted = capture->capacity ? 2 * capture->capacity : FIRST_CAPACITY;
        struct step *grown = realloc(capture->steps, wanted * sizeof *grown);
        if (!grown) return spoil(capture, CUDA_ERROR_OUT_OF_MEMORY);
        capture->steps = grown;
        capture->capacity = wanted;
    }
    stream->captured.offset += work->duration;
    if (work_is_visible(work))
        capture->steps[capture->step_count++] = (struct step){*work, stream->captured.offset};
    set_unjoined(capture, stream, true);
    return CUDA_SUCCESS;
}

CUresult capture_wait(struct stream *stream, struct capture_point event) {
    struct capture *own = capture_of(stream), *capture = find_capture(event.capture);
    if (!capture) return spoil(own, own ? CUDA_ERROR_STREAM_CAPTURE_ISOLATION : CUDA_ERROR_CAPTURED_EVENT);
    if (own && own != capture) return spoil(own, spoil(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE));
    if (stream->is_legacy) return spoil(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (stream->object.owner != capture->context) return spoil(capture, CUDA_ERROR_NOT_SUPPORTED);
    if (!own) enlist(capture, stream);
    stream->captured.offset = larger(stream->captured.offset, event.offset);
    struct stream *source = object_find(STREAM, event.stream);
    if (source && source != stream && source->is_unjoined && source->captured.offset == event.offset) {
        set_unjoined(capture, source, false);
        set_unjoined(capture, stream, true);
    }
    return CUDA_SUCCESS;
}

static bool blocks(const struct capture *capture, const struct stream *stream) {
    return stream->is_legacy && capture->has_blocking_stream && capture->context == stream->object.owner;
}

CUresult capture_check_use(const struct stream *stream) {
    CUresult result = CUDA_SUCCESS;
    struct capture *capture;
    LIST_FOREACH(capture, &captures, link) {
        if (blocks(capture, stream)) result = spoil(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
        if (capture->number == stream->captured.capture && capture->is_spoiled)
            result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    }
    return result;
}

static bool restricts_this_thread(const struct capture *capture) {
    if (thread_mode == RELAXED || capture->mode == RELAXED) return false;
    return capture->thread == this_thread() || (thread_mode == GLOBAL && capture->mode == GLOBAL);
}

CUresult capture_check_unsafe_call(void) {
    CUresult result = CUDA_SUCCESS;
    struct capture *capture;
    LIST_FOREACH(capture, &captures, link)
        if (restricts_this_thread(capture)) result = spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

CUresult capture_forbid_on(const struct stream *stream) {
    struct capture *capture = capture_of(stream);
    return capture ? spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) : CUDA_SUCCESS;
}

CUresult capture_forbid_in(const struct context *context) {
    CUresult result = CUDA_SUCCESS;
    struct capture *capture;
    LIST_FOREACH(capture, &captures, link)
        if (capture->context == context) result = spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

CUresult capture_forbid_at(struct capture_point event) {
    return event.capture ? spoil(find_capture(event.capture), CUDA_ERROR_CAPTURED_EVENT) : CUDA_SUCCESS;
}

void capture_lose_stream(const struct stream *stream) {
    struct capture *capture = capture_of(stream);
    if (capture && capture->origin == stream->object.handle) discard(capture);
}

void capture_abandon_all_of(const struct context *context) {
    for (struct capture *capture = LIST_FIRST(&captures), *next; capture; capture = next) {
        next = LIST_NEXT(capture, link);
        if (capture->context == context) discard(capture);
    }
}

static CUresult begin(handle name, enum mode mode) {
    static uint64_t last_number;
    ENTER_DRIVER();
    CHECK_ARGUMENT(mode <= RELAXED);
    struct stream *stream;
    TRY(stream_find(name, &stream));
    if (stream->is_legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (capture_of(stream)) return CUDA_ERROR_ILLEGAL_STATE;
    struct capture *capture = malloc(sizeof *capture);
    if (!capture) return CUDA_ERROR_OUT_OF_MEMORY;
    *capture = (struct capture){
        .number = ++last_number,
        .thread = this_thread(),
        .mode = mode,
        .context = stream->object.owner,
        .origin = stream->object.handle,
    };
    LIST_INSERT_HEAD(&captures, capture, link);
    enlist(capture, stream);
    return CUDA_SUCCESS;
}

static CUresult make_graph(const struct capture *capture, nanoseconds duration, handle *graph) {
    if (capture->mode != RELAXED && capture->thread != this_thread())
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    if (capture->is_spoiled) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (capture->unjoined_streams > 0) return CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    if (!graph) return CUDA_SUCCESS;
    return graph_create(capture->context, duration, capture->steps, capture->step_count, graph);
}

static CUresult end(handle name, handle *graph) {
    ENTER_DRIVER();
    if (graph) *graph = 0;
    struct stream *stream;
    TRY(stream_find(name, &stream));
    struct capture *capture = capture_of(stream);
    if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
    if (capture->origin != stream->object.handle) return spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    CUresult result = make_graph(capture, stream->captured.offset, graph);
    discard(capture);
    return result;
}

static CUresult get_status(handle name, enum status *status) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(status);
    struct stream *stream;
    TRY(stream_find(name, &stream));
    struct capture *capture;
    LIST_FOREACH(capture, &captures, link)
        if (blocks(capture, stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT; /* and spoils nothing */
    capture = capture_of(stream);
    *status = !capture ? NOT_CAPTURING : capture->is_spoiled ? SPOILED : CAPTURING;
    return CUDA_SUCCESS;
}

STREAM_ENTRY(cuStreamBeginCapture, _ptsz, 10000, (handle stream), begin(OR_DEFAULT(stream), GLOBAL))
STREAM_ENTRY(cuStreamBeginCapture_v2, _ptsz, 10010, (handle stream, enum mode mode),
             begin(OR_DEFAULT(stream), mode))
STREAM_ENTRY(cuStreamEndCapture, _ptsz, 10000, (handle stream, handle *graph), end(OR_DEFAULT(stream), graph))
STREAM_ENTRY(cuStreamIsCapturing, _ptsz, 10000, (handle stream, enum status *status),
             get_status(OR_DEFAULT(stream), status))

ENTRY(cuThreadExchangeStreamCaptureMode, 10010, (enum mode *mode)) {
    ENTER_DRIVER();
    CHECK_ARGUMENT(mode && *mode <= RELAXED);
    enum mode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}
