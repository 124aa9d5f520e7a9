/* Copies blocks between a GPU and their host copies. With the table locked, and the barrier shut and empty. */
#pragma once
#include "memory/holdings.h"

enum direction { TO_HOST, TO_DEVICE };

/* Copies every block of the device that has a host copy. `goes_on`, called from any thread with the bytes
 * copied so far, can call it off, which gives NOT_READY. */
CUresult transfer_blocks(const struct device *device, CUcontext context, enum direction direction,
                     bool (*goes_on)(uint64_t copied));
