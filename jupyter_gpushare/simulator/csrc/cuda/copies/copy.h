#pragma once

#include "cuda/driver/handles.h"
#include "cuda/driver/results.h"

enum side { HOST_SIDE, EITHER_SIDE, DEVICE_SIDE, PEER_SIDE };
enum timing { SYNCHRONOUS, ASYNCHRONOUS };

/* A whole call: it takes the driver's lock. */
CUresult copy(void *target, enum side target_side, const void *source, enum side source_side, size_t bytes,
              handle stream, enum timing timing);
