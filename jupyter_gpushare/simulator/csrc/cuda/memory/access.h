/* Which device may touch which memory. */
#pragma once

#include "cuda/driver/results.h"
#include "machine.h"

struct context;
struct region;

enum protection { NO_ACCESS = 0, READ_ONLY = 1, READ_WRITE = 3 };

struct access {
    uint8_t of_device[MAX_GPUS];
};

/* These two are laid out as the driver's callers give them. */
struct location {
    int type, device;
};

struct grant {
    struct location location;
    enum protection protection;
};

enum { DEVICE_LOCATION = 1 };

/* Only a device is supported as a location. */
CUresult access_check_location(const struct location *location);
CUresult access_check_grants(const struct grant *grants, size_t count);
void access_grant(struct access *access, const struct grant *grants, size_t count);

/* A copy or memset reaches plain allocations on any card. A peer copy uses each side's own device. */
enum route { BY_LAUNCH, BY_COPY, BY_PEER_COPY };

/* What work in this context may do to the region. */
enum protection access_of(const struct context *context, const struct region *region, enum route route);
/* An ordinary copy or memset with mapped or pool memory at an end is refused, unless a launch could reach
 * each end that is on another card. Pageable memory is NULL.
 */
CUresult access_check_copy(const struct context *context, const struct region *target,
                           const struct region *source);
