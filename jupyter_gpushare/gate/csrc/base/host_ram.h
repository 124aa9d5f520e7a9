#pragma once
#include <stdint.h>

/* What this process could still take before the machine, or any cgroup that it is in, runs out. */
uint64_t host_ram_room(void);
