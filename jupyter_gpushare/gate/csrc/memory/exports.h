/* The sending side of memory/ipc.h: a thread that hands out remapped allocations, started by the first export. */
#pragma once
#include "memory/ipc.h"

/* With the table locked. */
bool exports_can_share(const struct block *block);
/* With the table locked. An allocation's handle is always the same, and outlasts a park. */
CUresult exports_make_handle(struct block *block, struct ipc_handle *handle);
bool exports_is_own(const struct ipc_handle *handle);
void exports_after_fork(void);
