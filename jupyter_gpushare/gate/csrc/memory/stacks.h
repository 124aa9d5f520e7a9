/* A context sets aside a stack for every thread that its GPU can run at once: 264 MiB on an H100. While the
 * process is parked, the limit on a thread's stack is 0, which frees that. */
#pragma once
#include "memory/holdings.h"

/* For a new context, and after the program has changed its limit. */
void stacks_measure(CUcontext context, struct device *device);
/* The driver raises the limit by itself for a launch that needs more. */
void stacks_measure_all(const struct device *device);
/* Once it has ended. */
void stacks_forget(CUcontext context);

/* With the table locked, and the barrier shut and empty. A context that refuses no longer counts as having a
 * stack to free, and gives false. */
bool stacks_shrink(const struct device *device);
/* Fails only for lack of room, or with NOT_READY while the driver is reserved. */
CUresult stacks_restore(void);
/* Shrinks again what a failed wake has restored. */
void stacks_undo_restore(void);
/* After a wake that has succeeded. */
void stacks_note_awake(void);
void stacks_after_fork(void);
