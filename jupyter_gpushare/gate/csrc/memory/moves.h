/* Moves some or all of the process's movable memory out, or all of it back. Either can fail at any point and lose
 * nothing: the GPU's copy is let go only once the host's is whole, and the other way round. */
#pragma once
#include "memory/holdings.h"

#define EVERYTHING UINT64_MAX

/* With the barrier shut, no call inside and no work in flight. Frees at least `to_free` bytes, by ordinal, or all
 * that it can. `goes_on` is asked between steps, from any thread, and may wait. Whatever the outcome, some memory
 * may have left. */
enum move_outcome moves_out(uint64_t to_free[MAX_DEVICES], bool (*goes_on)(void));
/* Gets all the memory or none. */
CUresult moves_in(void);
