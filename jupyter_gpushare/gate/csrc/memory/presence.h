/* Whether the process's memory is on its GPUs, and the barrier that every call which may need it passes.
 *
 * Touching unmapped memory loses the whole context. So memory leaves only once the barrier is shut and no
 * call is inside, and a call that finds it shut waits, which is also what asks for a wake. */
#pragma once
#include "../driver.h"
#include "../pages.h"

/* On success the call is inside until presence_leave; both nest. It fails only if the memory is away and
 * cannot come back: after an interrupt that the caller survives, at exit, or with a driver that keeps failing. */
CUresult presence_enter(void);
bool presence_try_enter(void);
void presence_leave(void);
/* Waits for the memory as presence_enter does, but stays outside. */
CUresult presence_await(void);
/* True if this thread's call came from within another, and so must not wait. */
bool presence_is_nested(void);
/* For the gate's own threads, in which a profiler's callback may call the driver. */
void presence_exempt_thread(void);

enum park_state presence_park_state(void);
void presence_set(enum park_state park_state);
bool presence_has_calls(void);
bool presence_has_waiters(void);
void presence_fail_waiters(CUresult result);

void presence_end(void);
bool presence_has_ended(void);
void presence_after_fork(void);
