/* Card memory that is the process's own, and no context's. */
#pragma once

#include "base.h"
#include "cuda/driver/results.h"

CUresult charges_add(int device, int64_t bytes);
void charges_refund(int device, int64_t bytes);
