/* Whether the process's memory is on its GPUs, and the barrier that every call which may need it passes.
 *
 * Touching unmapped memory loses the whole context. So memory leaves only once the barrier is shut and no
 * call is inside, and a call that finds it shut waits, which is also what asks for a wake. */
#pragma once
#include "base/driver.h"
#include "link/pages.h"

/* On success the call is inside until barrier_leave; both nest. It fails only if the memory is away and
 * cannot come back: after an interrupt that the caller survives, at exit, or with a driver that keeps failing. */
CUresult barrier_enter(void);
bool barrier_try_enter(void);
void barrier_leave(void);
/* Waits for the memory as barrier_enter does, but stays outside. */
CUresult barrier_await(void);
/* True if this thread's call came from within another, and so must not wait. */
bool barrier_is_nested(void);
/* For the gate's own threads, in which a profiler's callback may call the driver. */
void barrier_exempt_thread(void);

enum park_state barrier_park_state(void);
void barrier_set_park_state(enum park_state park_state);
bool barrier_has_calls(void);
bool barrier_has_waiters(void);
void barrier_fail_waiters(CUresult result);

void barrier_end(void);
bool barrier_has_ended(void);
void barrier_after_fork(void);
