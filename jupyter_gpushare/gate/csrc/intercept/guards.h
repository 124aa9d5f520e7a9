/* Puts the barrier in front of every driver call that is not known to be harmless to a parked process. */
#pragma once

/* What cuGetProcAddress should hand out for a function that has no entry of its own. */
void *guards_wrap(const char *name, void *function);
void guards_after_fork(void);
