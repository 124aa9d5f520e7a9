/* Each thread's stack of contexts. */
#pragma once

#include "cuda/contexts/context.h"

/* Fails unless the thread has a context that is active and has not faulted. */
CUresult current_context(struct context **context);
