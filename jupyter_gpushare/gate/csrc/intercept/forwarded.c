#include "intercept/forwarded.h"

#include "intercept/any_call.h"
#include "intercept/entries.h"

enum {
#define X(symbol) symbol##_number,
#include "intercept/forwarded_names.h"
#undef X
  FORWARDED
};

static any_function reals[FORWARDED];

/* The number travels in a floating-point register, so that each function is a mere jump. */
__attribute__((noinline)) static CUresult forward(ANY_PARAMETERS, double number) {
  PASS_CHECKPOINT_BARRIER();
  any_function real = reals[(unsigned)number];
  return real ? real(ANY_ARGUMENTS) : CUDA_ERROR_NOT_FOUND;
}

/* Weak, so that an entry of the same name takes its place. */
#define X(symbol)                                                                                     \
  static CUresult symbol##_forward(ANY_PARAMETERS) { return forward(ANY_ARGUMENTS, symbol##_number); } \
  EXPORTED CUresult symbol(ANY_PARAMETERS) __attribute__((weak, alias(#symbol "_forward")));
#include "intercept/forwarded_names.h"
#undef X

static const struct {
  const char *symbol;
  any_function function;
} forwarded[FORWARDED] = {
#define X(symbol) {#symbol, symbol##_forward},
#include "intercept/forwarded_names.h"
#undef X
};

void forwarded_resolve(void) {
  for (unsigned number = 0; number < FORWARDED; number++)
    reals[number] = entries_find(forwarded[number].symbol, forwarded[number].function);
}
