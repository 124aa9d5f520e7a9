#include "memory/contexts.h"

#include <stdlib.h>

#include "base/system.h"
#include "compute/captures.h"
#include "compute/graphs/copies.h"
#include "memory/remap.h"
#include "memory/shutdown.h"
#include "memory/stacks.h"
#include "memory/transfer.h"

/* Never freed, so the list can be walked without a lock. One without a context is spare. */
static struct known {
  struct known *next;
  _Atomic CUcontext context;
  _Atomic CUdevice ordinal;
  /* One that is first seen in use is taken for primary, but may be a green context. */
  _Atomic enum origin { CREATED, SEEN_IN_USE, RETAINED } origin;
} *_Atomic first;
static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;

static struct known *find(CUcontext context) {
  struct known *known = first;
  while (known && known->context != context) known = known->next;
  return known;
}

static void add(CUcontext context, CUdevice ordinal, enum origin origin) {
  shutdown_watch();
  pthread_mutex_lock(&adding);
  struct known *known = find(context);
  if (!known && !(known = find(NULL)) && (known = calloc(1, sizeof *known))) {
    known->next = first;
    first = known;
  }
  if (known) {
    known->ordinal = ordinal;
    if (origin != SEEN_IN_USE || !known->context) known->origin = origin;
    known->context = context;
  }
  pthread_mutex_unlock(&adding);
  if (known) stacks_measure(context, holdings_device(ordinal));
  else holdings_note_hazards(HAZARD_BYPASS);
}

void contexts_note(CUcontext context, CUdevice ordinal) {
  if (!find(context)) add(context, ordinal, SEEN_IN_USE);
}

void contexts_note_retained(CUcontext context, CUdevice ordinal) {
  const struct known *known = find(context);
  if (!known || known->origin != RETAINED) add(context, ordinal, RETAINED);
}

void contexts_note_created(CUcontext context, CUdevice ordinal) { add(context, ordinal, CREATED); }

struct device *contexts_current(CUcontext *context) {
  CUdevice ordinal;
  if (driver.current_context(context) != CUDA_SUCCESS || !*context || driver.context_device(&ordinal) != CUDA_SUCCESS)
    return NULL;
  contexts_note(*context, ordinal);
  return holdings_use_device(ordinal);
}

struct device *contexts_device_of(CUcontext context) {
  const struct known *known = context ? find(context) : NULL;
  if (known) return holdings_use_device(known->ordinal);
  if (!context || driver.push_context(context) != CUDA_SUCCESS) return NULL;
  struct device *device = contexts_current(&context);
  (void)driver.pop_context(&context); /* It has just been pushed. */
  return device;
}

struct device *contexts_of_stream(CUstream stream, CUcontext *context) {
  return driver.stream_context(stream, context) == CUDA_SUCCESS ? contexts_device_of(*context) : NULL;
}

CUcontext contexts_any_on(const struct device *device) {
  for (const struct known *known = first; known; known = known->next) {
    CUcontext context = known->context;
    if (context && known->ordinal == device->ordinal) return context;
  }
  return NULL;
}

CUresult contexts_finish_work(uint32_t ordinals) {
  for (const struct known *known = first; known; known = known->next) {
    if (!known->context || !(ordinals & bit((unsigned)known->ordinal % MAX_DEVICES))) continue;
    /* A context is released only with the table locked and the driver reserved. So this waits for a release, and
     * what is read inside the borrow is alive. */
    blocks_lock();
    bool is_borrowed = driver_borrow_current(&known->context);
    blocks_unlock();
    if (!is_borrowed) {
      if (known->context) return CUDA_ERROR_NOT_READY;
      continue;
    }
    CUresult result = cuda.synchronize();
    driver_return();
    /* A primary context that was reset and not yet retained again has no work. */
    if (result != CUDA_ERROR_CONTEXT_IS_DESTROYED) TRY(result);
  }
  return CUDA_SUCCESS;
}

static void free_blocks_of(CUcontext context) {
  for (struct block *block = blocks_first(), *next; block; block = next) {
    next = block->next;
    if (block->context != context) continue;
    block->context = NULL;
    struct mapping *own = block->mappings;
    while (own && !own->is_remapped) own = own->next;
    if (own) (void)remap_drop(own); /* If this fails, it merely stays. */
    else if (block->kind == BLOCK_PLAIN) blocks_remove(block);
  }
}

static void forget(struct known *known) {
  CUcontext context = known->context;
  const struct device *device = holdings_device(known->ordinal);
  known->context = NULL;
  captures_forget_context(context);
  copies_forget_context(context);
  stacks_forget(context);
  transfer_forget(context);
  free_blocks_of(context);
  if (device && !contexts_any_on(device)) remap_forget_peers(device);
  holdings_publish();
}

void contexts_forget(CUcontext context) {
  struct known *known = context ? find(context) : NULL;
  if (known) forget(known);
}

void contexts_forget_primary(CUdevice ordinal) {
  for (struct known *known = first; known; known = known->next)
    if (known->context && known->origin != CREATED && known->ordinal == ordinal) forget(known);
}

void contexts_lose_track(void) {
  captures_forget_all();
  for (struct known *known = first; known; known = known->next) {
    CUcontext context = known->context;
    if (!context || (known->origin == RETAINED && driver_has_primary(known->ordinal))) continue;
    known->context = NULL;
    stacks_forget(context);
    transfer_forget(context);
    for (struct block *block = blocks_first(); block; block = block->next)
      if (block->context == context) block->context = NULL;
  }
}

void contexts_after_fork(void) {
  first = NULL;
  adding = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}
