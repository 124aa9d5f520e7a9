/* The driver's stream-ordered pools. Their memory is counted and capped, but cannot be moved. */
#pragma once
#include "memory/holdings.h"

bool pools_are_used(const struct device *device);
/* What they have reserved and are not using. */
uint64_t pools_spare(const struct device *device);
void pools_trim(const struct device *device);

void pools_note_created(CUmemoryPool handle, struct location location);
void pools_forget(CUmemoryPool handle);
/* Before an allocation from it; NULL stands for the current pool. Gives its device, or NULL for host memory. */
struct device *pools_use(CUmemoryPool handle);
