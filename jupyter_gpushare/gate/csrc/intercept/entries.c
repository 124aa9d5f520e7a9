#include "intercept/entries.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

/* Programs find out what a driver can do by looking its functions up, so the gate must not offer one that the
 * driver lacks. The dynamic loader passes over a symbol with no value. build_native.py keeps the table of
 * symbols out of the pages that hold code. */
static void hide(void *function) {
  Dl_info found;
  ElfW(Sym) *symbol = NULL;
  if (!dladdr1(function, &found, (void **)&symbol, RTLD_DL_SYMENT) || found.dli_saddr != function) return;
  void *page = (void *)((uintptr_t)&symbol->st_value & -(uintptr_t)getpagesize());
  if (mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) return;
  symbol->st_value = 0;
  (void)mprotect(page, 1, PROT_READ);
}

void *entries_find(const char *symbol, void *wrapper) {
  void *real = driver_symbol(symbol);
  if (!real) hide(wrapper);
  return real;
}

void entries_resolve(void) {
  for (struct entry **entry = __start_gate_entries; entry < __stop_gate_entries; entry++)
    (*entry)->real = entries_find((*entry)->symbol, (*entry)->wrapper);
}
