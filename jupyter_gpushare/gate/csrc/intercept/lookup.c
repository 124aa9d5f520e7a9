/* Hands out the gate's functions from cuGetProcAddress, which is how frameworks find most of theirs. */
#include <string.h>

#include "intercept/entries.h"
#include "intercept/guards.h"

enum { PROC_LEGACY_STREAM = 1, PROC_PER_THREAD_STREAM = 2, PER_THREAD_SINCE = 7000 };

static struct entry cuGetProcAddress_entry;

/* One name has several signatures. The driver itself says whether `function` has the one that we know:
 * it must give the same function for the version that brought it. */
static bool has_known_signature(const struct entry *entry, const void *function) {
  CUresult (*real_lookup)(const char *, void **, int, uint64_t) = cuGetProcAddress_entry.real;
  void *known = NULL;
  int version = entry->per_thread && entry->since < PER_THREAD_SINCE ? PER_THREAD_SINCE : entry->since;
  uint64_t flags = entry->per_thread ? PROC_PER_THREAD_STREAM : PROC_LEGACY_STREAM;
  if (function == entry->real) return true;
  return real_lookup && real_lookup(entry->base_name, &known, version, flags) == CUDA_SUCCESS && known == function;
}

static CUresult substitute(CUresult result, const char *name, void **function) {
  if (result != CUDA_SUCCESS || !name || !function || !*function) return result;
  for (struct entry **listed = __start_gate_entries; listed < __stop_gate_entries; listed++) {
    const struct entry *entry = *listed;
    if (entry->real && strcmp(entry->base_name, name) == 0 && has_known_signature(entry, *function)) {
      *function = entry->wrapper;
      return result;
    }
  }
  *function = guards_wrap(name, *function);
  return result;
}

ENTRY(cuGetProcAddress, cuGetProcAddress, 11030, false,
      (const char *name, void **function, int version, uint64_t flags),
      return substitute(real(name, function, version, flags), name, function);)

ENTRY(cuGetProcAddress_v2, cuGetProcAddress, 12000, false,
      (const char *name, void **function, int version, uint64_t flags, int *status),
      return substitute(real(name, function, version, flags, status), name, function);)
