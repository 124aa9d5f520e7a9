/* Puts the checkpoint's barrier in front of a driver call, and the memory's too, unless the call is known to be
 * harmless to a parked process. */
#pragma once

/* What cuGetProcAddress should hand out for a function that has no entry of its own. */
void *guards_wrap(const char *name, void *function);
/* Once they are resolved. */
void guards_wrap_own_calls(void);
void guards_after_fork(void);
