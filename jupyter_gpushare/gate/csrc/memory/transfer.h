/* Copies blocks between a GPU and their host copies. With the table locked, and the barrier shut and empty. */
#pragma once
#include "memory/blocks.h"

enum direction { TO_HOST, TO_DEVICE };

/* Copies the device's leaving blocks out; or maps its parked ones, and copies them in. `goes_on`, called from any
 * thread with the bytes copied so far, can call it off, which gives NOT_READY. */
CUresult transfer_blocks(const struct device *device, CUcontext context, enum direction direction,
                         bool (*goes_on)(uint64_t copied));
/* The buffers and streams that were kept have ended with their context. NULL stands for every context. */
void transfer_forget(CUcontext context);
void transfer_after_fork(void);
