/* A guard does not know its function's signature. It passes on every register and stack word that any driver
 * call could use; on x86-64 and Arm64, the callee ignores the rest. */
#include "intercept/guards.h"

#include <string.h>

#include "intercept/entries.h"
#include "memory/barrier.h"
#include "memory/peers.h"
#include "memory/room.h"

#define FIVE(X, n) X(n##0), X(n##1), X(n##2), X(n##3), X(n##4)
#define EACH_WORD(X) FIVE(X, a), FIVE(X, b), FIVE(X, c), FIVE(X, d)
#define AS_PARAMETER(name) uint64_t name
#define AS_ARGUMENT(name) name
#define ANY_PARAMETERS EACH_WORD(AS_PARAMETER), double x, double y
#define ANY_ARGUMENTS EACH_WORD(AS_ARGUMENT), x, y
#define COUNT(array) (sizeof array / sizeof *array)

typedef CUresult (*any_function)(ANY_PARAMETERS);

/* These touch no device memory, and look at none. Freeing and waiting must not wake a process. */
static const char *const harmless_beginnings[] = {
    "cuCheckpoint",   "cuCoredump",        "cuCtx",           "cuDev",
    "cuDriver",       "cuEvent",           "cuGet",           "cuInit",
    "cuLink",         "cuLogs",            "cuMemAddress",    "cuMemAllocHost",
    "cuMemHost",      "cuMemPoolGet",      "cuMemPoolSet",    "cuMemPoolTrim",
    "cuProfiler",     "cuStreamGet",       "cuStreamQuery",   "cuStreamIsCapturing",
    "cuThread",       "cuStreamWaitEvent", "cuUserObject",    "cuStreamSynchronize",
    "cuModuleGetLoadingMode", "cuMemGetAllocationGranularity"};
static const char *const harmless_words[] = {"Close", "Destroy", "Free", "Release", "Unbind", "Unload", "Unregister"};
static const char *const sharing_words[] = {"Export", "Import", "MulticastCreate", "cuGraphics", "ToCig"};
static const char *const copying_words[] = {"Memcpy", "Memset", "AddNode", "cuGraphNodeSet", "Instantiate"};

enum duty { ONLY_GUARDS, SHARES, SHARES_BY_IPC, COPIES };

static bool has_any(const char *name, const char *const *words, size_t count) {
  while (count > 0)
    if (strstr(name, words[--count])) return true;
  return false;
}

static bool is_harmless(const char *name) {
  for (size_t index = 0; index < COUNT(harmless_beginnings); index++)
    if (strncmp(name, harmless_beginnings[index], strlen(harmless_beginnings[index])) == 0) return true;
  return has_any(name, harmless_words, COUNT(harmless_words));
}

static enum duty duty_of(const char *name) {
  if (strstr(name, "Ipc")) return SHARES_BY_IPC;
  if (has_any(name, sharing_words, COUNT(sharing_words))) return SHARES;
  return has_any(name, copying_words, COUNT(copying_words)) ? COPIES : ONLY_GUARDS;
}

static CUresult done(enum duty duty, CUresult result) {
  if (duty == SHARES && result == CUDA_SUCCESS) holdings_note_hazards(HAZARD_SHARING);
  if (duty == SHARES_BY_IPC && result == CUDA_SUCCESS) holdings_note_hazards(HAZARD_IPC);
  return duty == COPIES ? peers_explain(result) : result;
}

#define GUARDED_CALL(function, duty)                   \
  CUresult result;                                     \
  WITH_ROOM(result, NULL, 0, function(ANY_ARGUMENTS)); \
  return done(duty, result);

/* Numbered in octal. CUDA 13.5 has about 300 functions that need one. */
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define SIXTY_FOUR(X, n)                                      \
  EIGHT(X, n##0) EIGHT(X, n##1) EIGHT(X, n##2) EIGHT(X, n##3) \
  EIGHT(X, n##4) EIGHT(X, n##5) EIGHT(X, n##6) EIGHT(X, n##7)
#define EACH_GUARD(X)                                                     \
  SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01) SIXTY_FOUR(X, 02) SIXTY_FOUR(X, 03) \
  SIXTY_FOUR(X, 04) SIXTY_FOUR(X, 05) SIXTY_FOUR(X, 06) SIXTY_FOUR(X, 07)
enum { GUARDS = 512 };

static struct {
  any_function function;
  enum duty duty;
} guarded[GUARDS];
static unsigned guards_used;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The number travels in a floating-point register, so that each guard is a mere jump. */
__attribute__((noinline)) static CUresult call_guarded(ANY_PARAMETERS, double number) {
  GUARDED_CALL(guarded[(unsigned)number].function, guarded[(unsigned)number].duty)
}

#define DEFINE_GUARD(n) \
  static CUresult guard_##n(ANY_PARAMETERS) { return call_guarded(ANY_ARGUMENTS, n); }
#define LIST_GUARD(n) guard_##n,
EACH_GUARD(DEFINE_GUARD)
static const any_function guards[GUARDS] = {EACH_GUARD(LIST_GUARD)};

void *guards_wrap(const char *name, void *function) {
  if (is_harmless(name)) return function;
  pthread_mutex_lock(&lock);
  unsigned number = 0;
  while (number < guards_used && guarded[number].function != function) number++;
  if (number == guards_used && number < GUARDS) {
    guarded[number].function = function;
    guarded[number].duty = duty_of(name);
    guards_used++;
  }
  pthread_mutex_unlock(&lock);
  if (number < GUARDS) return guards[number];
  holdings_note_hazards(HAZARD_BYPASS);
  return function;
}

void guards_after_fork(void) { lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; }

/* For programs that link to the driver or use dlsym: each exported name that takes a device address, runs a
 * graph's nodes through checks, shares memory, or needs room of its own. */
__attribute__((noinline)) static CUresult call_exported(any_function function, enum duty duty, ANY_PARAMETERS) {
  GUARDED_CALL(function, duty)
}

#define GUARD_AS(symbol, duty) \
  ENTRY(symbol, , 0, false, (ANY_PARAMETERS), return call_exported(real, duty, ANY_ARGUMENTS);)
#define GUARD(symbol) GUARD_AS(symbol, ONLY_GUARDS)
#define GUARD_SHARING(symbol) GUARD_AS(symbol, SHARES)
#define GUARD_IPC(symbol) GUARD_AS(symbol, SHARES_BY_IPC)
#define GUARD_COPYING(symbol) GUARD_AS(symbol, COPIES)
#define GUARD_V2(symbol) GUARD(symbol) GUARD(symbol##_v2)
#define GUARD_STREAM(symbol) GUARD(symbol) GUARD(symbol##_ptsz)
#define GUARD_STREAM_V2(symbol) GUARD_STREAM(symbol) GUARD_STREAM(symbol##_v2)
#include "intercept/guarded_names.h"
