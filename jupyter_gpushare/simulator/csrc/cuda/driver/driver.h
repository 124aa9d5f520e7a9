/* Initialisation, and the one lock under which every call runs.
 *
 * The lock is let go only to wait for work or to apply its effects (see queue.h).
 */
#pragma once

#include <pthread.h>

#include "cuda/driver/entries.h"

extern pthread_mutex_t driver_lock;
extern _Thread_local bool in_host_function;

/* Whether this thread may call the driver at all. */
CUresult driver_check(void);
/* Blocks while a checkpoint call has locked the process. */
CUresult driver_enter(void);
void driver_leave(const CUresult *entered);

/* Returns an error unless the driver is usable here, and holds the lock until the function returns.
 * In an entry point's own body, it also returns a failure that is staged for that entry.
 */
#define ENTER_DRIVER()                                                              \
    const CUresult entered __attribute__((cleanup(driver_leave))) = driver_enter(); \
    TRY(entered);                                                                   \
    TRY(staged_failure(__func__))

/* Unlike a pthread_t, this is never used again for a later thread. */
uint64_t this_thread(void);
