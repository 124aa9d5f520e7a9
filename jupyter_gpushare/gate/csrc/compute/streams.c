#include "compute/streams.h"

#include <stdlib.h>

#include "link/devices.h"

enum { REMEMBERED_STREAMS = 8 };
#define BLIND_LIMIT SECOND

static struct tracked_stream *_Atomic first;
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t prepared = PTHREAD_ONCE_INIT;
static pthread_key_t thread_exit;
static bool sees_thread_exit;
static void (*note_context)(CUcontext, CUdevice);

/* Spares a launch the search and its locks. */
static __thread struct remembered {
  CUcontext current;
  CUstream stream;
  struct stream_ref ref;
} remembered[REMEMBERED_STREAMS];
static __thread unsigned next_to_replace;

void streams_prepare(void (*on_context)(CUcontext, CUdevice)) { note_context = on_context; }

struct tracked_stream *streams_first(void) { return first; }

bool stream_lock(struct stream_ref ref) {
  pthread_mutex_lock(&ref.tracked->lock);
  if (ref.tracked->generation == ref.generation) return true;
  pthread_mutex_unlock(&ref.tracked->lock);
  return false;
}

void stream_unlock(struct stream_ref ref) { pthread_mutex_unlock(&ref.tracked->lock); }

static void set_state(struct tracked_stream *tracked, enum tracking state) {
  tracked->state = state;
  tracked->generation++;
}

static void give_up(struct tracked_stream *tracked, bool events_exist) {
  markers_clear(&tracked->markers, events_exist);
  if (events_exist) driver_discard(&tracked->tail);
  tracked->tail = NULL;
  set_state(tracked, TRACKING_FREE);
}

static void record_tail(struct tracked_stream *tracked) {
  if (!driver_borrow(tracked->context)) return;
  /* Without a tail the claim merely ends early. */
  (void)driver_record(&tracked->tail, CU_EVENT_DISABLE_TIMING, tracked->stream);
  driver_return();
}

static bool tracks(const struct tracked_stream *tracked, CUstream stream) {
  return tracked->state == TRACKING_OPEN && tracked->stream == stream &&
         (stream != CU_STREAM_PER_THREAD || pthread_equal(tracked->thread, pthread_self()));
}

static void close_tracked(CUstream stream) {
  for (struct tracked_stream *tracked = first; tracked; tracked = tracked->next) {
    pthread_mutex_lock(&tracked->lock);
    if (tracks(tracked, stream)) {
      if (stream != CU_STREAM_PER_THREAD) record_tail(tracked);
      set_state(tracked, TRACKING_CLOSED);
    }
    pthread_mutex_unlock(&tracked->lock);
  }
}

static bool is_default(CUstream stream) { return stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD; }

void streams_close(CUstream stream) {
  if (!is_default(stream) && !driver_is_borrowed_here()) close_tracked(stream);
}

static void close_own_stream(void *unused) {
  (void)unused;
  close_tracked(CU_STREAM_PER_THREAD);
}

static void watch_thread_exits(void) { sees_thread_exit = pthread_key_create(&thread_exit, close_own_stream) == 0; }

static bool identify(CUcontext context, CUdevice *ordinal, unsigned *device) {
  uint8_t uuid[UUID_BYTES];
  CUcontext current = NULL;
  /* The current context may be one that another thread has destroyed, which must not be pushed. */
  bool foreign = driver.current_context(&current) != CUDA_SUCCESS || current != context;
  if (foreign && driver.push_context(context) != CUDA_SUCCESS) return false;
  bool known = driver.context_device(ordinal) == CUDA_SUCCESS && driver.device_uuid(uuid, *ordinal) == CUDA_SUCCESS;
  if (foreign) (void)driver.pop_context(&current);
  if (known) note_context(context, *ordinal);
  return known && devices_index_of(uuid, device);
}

static struct tracked_stream *add_tracked(void) {
  struct tracked_stream *tracked = calloc(1, sizeof *tracked);
  if (!tracked) return NULL;
  tracked->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  tracked->next = first;
  first = tracked;
  return tracked;
}

static struct stream_ref find_or_open(CUcontext context, CUstream stream) {
  struct stream_ref ref = {.per_thread = stream == CU_STREAM_PER_THREAD};
  struct tracked_stream *unused = NULL;
  for (struct tracked_stream *tracked = first; tracked && !ref.tracked; tracked = tracked->next) {
    pthread_mutex_lock(&tracked->lock);
    if (tracks(tracked, stream) && tracked->context == context) {
      ref.tracked = tracked;
      ref.generation = tracked->generation;
    } else if (tracked->state == TRACKING_FREE && tracked->waiters == 0 && tracked->calls == 0) {
      unused = tracked;
    }
    pthread_mutex_unlock(&tracked->lock);
  }
  CUdevice ordinal;
  unsigned device;
  if (ref.tracked || !identify(context, &ordinal, &device) || !(ref.tracked = unused ? unused : add_tracked()))
    return ref;

  pthread_mutex_lock(&ref.tracked->lock);
  ref.tracked->context = context;
  ref.tracked->stream = stream;
  ref.tracked->thread = pthread_self();
  ref.tracked->ordinal = ordinal;
  ref.tracked->device = device;
  set_state(ref.tracked, TRACKING_OPEN);
  ref.generation = ref.tracked->generation;
  pthread_mutex_unlock(&ref.tracked->lock);
  /* If this fails, the tracked stream merely outlives its thread. */
  if (ref.per_thread && sees_thread_exit) (void)pthread_setspecific(thread_exit, ref.tracked);
  return ref;
}

struct stream_ref streams_find(CUstream stream) {
  const struct stream_ref none = {0};
  CUcontext current = NULL;
  if (is_default(stream) && (driver.current_context(&current) != CUDA_SUCCESS || !current)) return none;
  for (const struct remembered *known = remembered; known < remembered + REMEMBERED_STREAMS; known++)
    if (known->stream == stream && known->current == current && known->ref.tracked->generation == known->ref.generation)
      return known->ref;

  CUcontext context = current;
  if (!context && driver.stream_context(stream, &context) != CUDA_SUCCESS) return none;
  (void)pthread_once(&prepared, watch_thread_exits);
  pthread_mutex_lock(&opening);
  struct stream_ref ref = find_or_open(context, stream);
  pthread_mutex_unlock(&opening);
  if (ref.tracked) remembered[next_to_replace++ % REMEMBERED_STREAMS] = (struct remembered){current, stream, ref};
  return ref;
}

void streams_note_submitted(struct stream_ref ref) {
  if (ref.per_thread && stream_lock(ref)) {
    record_tail(ref.tracked);
    stream_unlock(ref);
  }
  ref.tracked->submitted++;
}

/* Inside a borrow. An error means that nothing more will run. */
static bool has_work(const struct tracked_stream *tracked) {
  if (tracked->state == TRACKING_CLOSED || tracked->stream == CU_STREAM_PER_THREAD)
    return tracked->tail && driver.event_query(tracked->tail) == CUDA_ERROR_NOT_READY;
  return !driver_is_capturing(tracked->stream) && driver.stream_query(tracked->stream) == CUDA_ERROR_NOT_READY;
}

bool stream_is_running(struct tracked_stream *tracked, uint64_t submitted) {
  if (pthread_mutex_trylock(&tracked->lock) != 0) return submitted != tracked->finished;
  bool running = false;
  bool needs_look =
      tracked->state == TRACKING_CLOSED || (tracked->state == TRACKING_OPEN && submitted != tracked->finished);
  if (needs_look && driver_borrow(tracked->context)) {
    running = has_work(tracked);
    if (!running) tracked->finished = submitted;
    if (!running && tracked->state == TRACKING_CLOSED) give_up(tracked, true);
    driver_return();
    tracked->unseen_since = 0;
  } else if (needs_look && driver_is_reserved()) {
    /* Not knowing is not idleness; but a capture that is left open must not claim the GPU for ever. */
    if (!tracked->unseen_since) tracked->unseen_since = now_ns();
    running = now_ns() - tracked->unseen_since < BLIND_LIMIT;
  }
  if (tracked->state == TRACKING_FREE) tracked->finished = submitted;
  pthread_mutex_unlock(&tracked->lock);
  return running;
}

void streams_abandon_all(void) {
  for (struct tracked_stream *tracked = first; tracked; tracked = tracked->next) {
    pthread_mutex_lock(&tracked->lock);
    if (tracked->state != TRACKING_FREE) give_up(tracked, true);
    pthread_mutex_unlock(&tracked->lock);
  }
}

void streams_forget_device(CUdevice ordinal) {
  for (struct tracked_stream *tracked = first; tracked; tracked = tracked->next) {
    pthread_mutex_lock(&tracked->lock);
    if (tracked->state != TRACKING_FREE && tracked->ordinal == ordinal) give_up(tracked, false);
    pthread_mutex_unlock(&tracked->lock);
  }
}

void streams_after_fork(void) {
  first = NULL;
  opening = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  for (unsigned index = 0; index < REMEMBERED_STREAMS; index++) remembered[index].stream = NULL;
}
