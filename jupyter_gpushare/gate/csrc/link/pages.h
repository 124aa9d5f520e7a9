/* The two pages that each gated process shares with the broker. gate/layout.py defines and describes them. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>

#include "layout.h"

static inline bool gate_is_closed(uint32_t gate) { return gate & 1; }

static inline enum move_kind move_kind_of(uint32_t move) { return move % (1u << MOVE_KIND_BITS); }
