/* A library of its own, for the broker: what Python cannot do on a shared page. See gate/structs.py. */
#include "base/host_ram.h"
#include "base/system.h"

EXPORTED uint64_t page_load(const void *word, unsigned bytes) {
  return bytes == sizeof(uint32_t) ? *(const _Atomic uint32_t *)word : *(const _Atomic uint64_t *)word;
}

EXPORTED void page_store(void *word, unsigned bytes, uint64_t value) {
  if (bytes == sizeof(uint32_t)) *(_Atomic uint32_t *)word = (uint32_t)value;
  else *(_Atomic uint64_t *)word = value;
}

EXPORTED void page_wake(const _Atomic uint32_t *word) { futex_wake(word); }

/* For a process that has no gate to ask. */
EXPORTED uint64_t own_host_room(void) { return host_ram_room(); }
