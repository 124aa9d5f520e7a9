/* Moves all of the process's movable memory out, or back. Either can fail at any point and lose nothing: the
 * GPU's copy is let go only once the host's is whole, and the other way round. */
#pragma once
#include "memory/holdings.h"

/* With the barrier shut, no call inside and no work in flight. `is_called_off` is asked between pieces. */
enum move_outcome moves_out(bool (*is_called_off)(void));
/* Gets all the memory or none. */
CUresult moves_in(void);
/* After a wake. Giving gigabytes back takes a while, and the program need not wait for that. */
void moves_discard_copies(void);
void moves_after_fork(void);
