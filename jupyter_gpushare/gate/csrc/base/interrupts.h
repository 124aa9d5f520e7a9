/* Lets SIGINT through to a program whose launch is held, on any thread and with the GIL held or not.
 *
 * The gate puts a handler in front of the program's own. After an interrupt, launches pass for a while, so
 * that the call into the framework returns and the program can act on the signal. */
#pragma once
#include <stdbool.h>

/* Installs the handler if the program has replaced it, as Python's signal.signal does. */
void interrupts_watch(void);
bool interrupts_pending(void);
void interrupts_clear(void);
void interrupts_after_fork(void);
