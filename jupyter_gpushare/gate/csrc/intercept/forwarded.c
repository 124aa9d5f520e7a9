#include "intercept/forwarded.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include "base/checkpoint.h"
#include "base/system.h"
#include "intercept/any_call.h"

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

/* Programs find out what a driver can do by looking its functions up, so the gate must not offer one that the
 * driver lacks. The dynamic loader passes over a symbol with no value. build_native.py keeps the table of
 * symbols out of the pages that hold code. */
static void hide(any_function function) {
  Dl_info found;
  ElfW(Sym) *symbol = NULL;
  if (!dladdr1(function, &found, (void **)&symbol, RTLD_DL_SYMENT) || found.dli_saddr != function) return;
  void *page = (void *)((uintptr_t)&symbol->st_value & -(uintptr_t)getpagesize());
  if (mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) return;
  symbol->st_value = 0;
  (void)mprotect(page, 1, PROT_READ);
}

void forwarded_resolve(void) {
  for (unsigned number = 0; number < FORWARDED; number++)
    if (!(reals[number] = driver_symbol(forwarded[number].symbol))) hide(forwarded[number].function);
}
