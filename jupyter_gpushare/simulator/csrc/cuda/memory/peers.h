/* Which contexts may launch work on the plain allocations of a context on another card. */
#pragma once

#include "cuda/contexts/context.h"

bool peer_is_enabled(const struct context *user, const struct context *owner);
void peers_forget(const struct context *context);
