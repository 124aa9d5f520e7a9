/* What the gate knows of each stream: whether it has work, and how much. */
#pragma once
#include "base/driver.h"
#include "base/system.h"
#include "compute/markers.h"

enum tracking {
  TRACKING_FREE,
  TRACKING_OPEN,
  TRACKING_CLOSED, /* Its stream or thread is gone, but its last work may still be running. */
};

/* These are reused and never freed, so a pointer to one is always safe; `generation` says whether it
 * still stands for the same stream. */
struct tracked_stream {
  struct tracked_stream *next;
  _Atomic unsigned generation;
  _Atomic unsigned device;    /* The index in the report. */
  _Atomic unsigned waiters;   /* Threads waiting in the gate. */
  _Atomic unsigned calls;     /* Calls under way in the driver. */
  _Atomic uint64_t submitted; /* Calls that have returned. */
  uint64_t seen, finished;    /* The watcher's own: values of `submitted`. */
  uint64_t unseen_since;      /* The watcher's own: when it was first kept from looking. */

  pthread_mutex_t lock; /* Guards the rest, and is never held across a wait or the program's own call. */
  enum tracking state;
  CUcontext context;
  CUdevice ordinal;
  CUstream stream;
  pthread_t thread; /* The owner of a per-thread stream. */
  CUevent tail;     /* Follows the last work of a stream that the watcher cannot query. */
  struct markers markers;
};

struct stream_ref {
  struct tracked_stream *tracked;
  unsigned generation;
  bool per_thread;
};

/* At start-up. `on_context` hears of each context that is given work. */
void streams_prepare(void (*on_context)(CUcontext, CUdevice));

/* Nothing comes back if the stream has no context: the driver will refuse that call. */
struct stream_ref streams_find(CUstream stream);
struct tracked_stream *streams_first(void);

/* Locks the tracked stream, unless it has been given up since it was found. */
bool stream_lock(struct stream_ref ref);
void stream_unlock(struct stream_ref ref);

void streams_note_submitted(struct stream_ref ref);
/* For the watcher: is work that has been submitted still running? Reuses the tracked stream once it is done with. */
bool stream_is_running(struct tracked_stream *tracked, uint64_t submitted);

void streams_close(CUstream stream);
/* With the driver reserved: before a context ends, and after a device's primary context has ended. */
void streams_abandon_all(void);
void streams_forget_device(CUdevice ordinal);

void streams_after_fork(void);
