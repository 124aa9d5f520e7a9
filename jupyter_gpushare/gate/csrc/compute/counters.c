#include "compute/counters.h"

struct counters counters;
