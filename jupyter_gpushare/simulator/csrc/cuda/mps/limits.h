/* The limits that an MPS client's environment asks for. Without MPS there are none. */
#pragma once

#include "base.h"

enum { NO_MEMORY_LIMIT = 0 };

/* Once the visible devices have been chosen. */
void mps_read_limits(void);

int mps_limit_multiprocessors(int on_card);
int64_t mps_memory_limit(int gpu);
