#include "memory/calls.h"

struct memory_calls cuda;

void calls_resolve(void) {
  cuda.can_remap = driver.complete;
#define RESOLVE_NEEDED(field, symbol, parameters) \
  if (!(cuda.field = driver_symbol(symbol))) cuda.can_remap = false;
#define RESOLVE_OPTIONAL(field, symbol, parameters) cuda.field = driver_symbol(symbol);
  REMAPPING_CALLS(RESOLVE_NEEDED)
  OPTIONAL_CALLS(RESOLVE_OPTIONAL)
}
