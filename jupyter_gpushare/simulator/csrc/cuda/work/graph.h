/* Graphs, which come only from stream capture. A replay is one launch, however long. */
#pragma once

#include "cuda/contexts/context.h"

CUresult graph_create(struct context *context, nanoseconds duration, const struct step *steps,
                      size_t step_count, handle *name);
