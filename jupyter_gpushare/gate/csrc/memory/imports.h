/* The receiving side of memory/ipc.h. What it maps is the exporter's: it is not counted, charged or moved here. */
#pragma once
#include "memory/ipc.h"

/* Outside the barrier, since it may wait for the exporter to wake. */
CUresult imports_open(const struct ipc_handle *handle, CUdeviceptr *address);
/* True if the address was one that imports_open gave, and `result` is set. */
bool imports_close(CUdeviceptr address, CUresult *result);
void imports_after_fork(void);
