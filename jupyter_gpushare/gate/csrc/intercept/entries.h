/* The driver entry points that the gate stands in front of. */
#pragma once
#include "base/checkpoint.h"
#include "base/driver.h"
#include "base/system.h"

struct entry {
  const char *symbol;    /* As exported, such as cuMemcpyHtoD_v2_ptds. */
  const char *base_name; /* As cuGetProcAddress takes it, such as cuMemcpyHtoD. */
  int since;             /* The CUDA version that brought this signature. */
  bool per_thread;       /* Stream 0 means the per-thread stream. */
  void *wrapper, *real;
};

/* The linker gathers every entry between these. */
extern struct entry *__start_gate_entries[] __attribute__((visibility("hidden")));
extern struct entry *__stop_gate_entries[] __attribute__((visibility("hidden")));

/* Defines the exported function `symbol`. Its body sees `entry`, and `real`, the driver's own function. */
#define ENTRY(symbol, base_name, since, per_thread, parameters, ...)                                     \
  EXPORTED CUresult symbol parameters;                                                                   \
  static struct entry symbol##_entry = {#symbol, #base_name, since, per_thread, symbol, NULL};           \
  static struct entry *symbol##_listed __attribute__((used, section("gate_entries"))) = &symbol##_entry; \
  CUresult symbol parameters {                                                                           \
    const struct entry *entry = &symbol##_entry;                                                         \
    CUresult(*real) parameters = entry->real;                                                            \
    PASS_CHECKPOINT_BARRIER();                                                                           \
    if (!real) return CUDA_ERROR_NOT_FOUND;                                                              \
    __VA_ARGS__                                                                                          \
  }

/* Both forms of a call that takes or implies a stream. `suffix` is _ptsz or _ptds. */
#define STREAM_ENTRY(symbol, suffix, base_name, since, parameters, ...) \
  ENTRY(symbol, base_name, since, false, parameters, __VA_ARGS__)       \
  ENTRY(symbol##suffix, base_name, since, true, parameters, __VA_ARGS__)

/* The stream that the caller meant, with no dependence on how it was compiled. */
static inline CUstream explicit_stream(const struct entry *entry, CUstream stream) {
  if (stream) return stream;
  return entry->per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

/* The driver's function. If it has none, the gate stops exporting its own. */
void *entries_find(const char *symbol, void *wrapper);
void entries_resolve(void);
