/* The contexts that the program has allocated in or given work: the ones to wait for before memory goes. */
#pragma once
#include "memory/holdings.h"

#define EVERY_DEVICE UINT32_MAX

void contexts_note(CUcontext context, CUdevice ordinal);
/* One that is known to be a device's primary context, and one that is known not to be. */
void contexts_note_retained(CUcontext context, CUdevice ordinal);
void contexts_note_created(CUcontext context, CUdevice ordinal);
/* Notes the thread's context, and gives its device. NULL if it has none. */
struct device *contexts_current(CUcontext *context);
/* The same, for any live context and for a stream's. */
struct device *contexts_device_of(CUcontext context);
struct device *contexts_of_stream(CUstream stream, CUcontext *context);
/* NULL if there is none. It lasts while the table is locked. */
CUcontext contexts_any_on(const struct device *device);

/* Waits for the work on a set of ordinals. NOT_READY means that it could not: a capture is open, or the process
 * is ending. */
CUresult contexts_finish_work(uint32_t ordinals);

/* With the table locked, once they have ended. What the gate allocated on their behalf is freed too, and
 * their captures are over. */
void contexts_forget(CUcontext context);
void contexts_forget_primary(CUdevice ordinal);
/* Forgets all but the live primary ones, and frees nothing. Each is noted again when it is next used. */
void contexts_lose_track(void);
void contexts_after_fork(void);
