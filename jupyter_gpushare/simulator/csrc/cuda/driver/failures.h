/* Failures that a test has staged. */
#pragma once

#include "cuda/driver/results.h"

/* Counts a call of this entry point, whatever its suffixes, and gives the error that it is due. */
CUresult staged_failure(const char *symbol);
