/* The barrier that every driver call passes, so that none is in the driver while the process is checkpointed.
 * There a call can crash the process. One that finds the barrier shut waits, which also asks for the restore. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* Shared with the process that makes the checkpoint. That one opens the barrier again, since a waiting call may
 * hold the GIL. gate/checkpoint_page.py is its other side. */
struct checkpoint_page {
  _Atomic uint32_t state, waiters;
};

struct caller *checkpoint_enter(void);
void checkpoint_leave(struct caller *const *caller);

/* Until the end of the block. It nests. */
#define PASS_CHECKPOINT_BARRIER() \
  __attribute__((cleanup(checkpoint_leave), unused)) struct caller *const caller_ = checkpoint_enter()

/* True if no call was under way, or came, for a moment. The page has to stay mapped for good. */
bool checkpoint_shut(struct checkpoint_page *page);

/* None of the gate's threads ends during a checkpoint, so their ends are not watched. Asking for that takes the
 * dynamic loader's lock, which a library's constructor may hold while it waits for one of them. */
void checkpoint_note_own_thread(void);

/* `after_wait` is called by each thread that has waited, before it goes on. */
void checkpoint_prepare(void (*after_wait)(void));
void checkpoint_after_fork(void);
