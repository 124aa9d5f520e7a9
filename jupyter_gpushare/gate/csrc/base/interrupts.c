#include "base/interrupts.h"

#include <dlfcn.h>
#include <errno.h>

#include "base/system.h"

/* Long enough for a whole backward pass. The end of the cell cuts it short. */
#define GRACE (5 * SECOND)
/* A main thread that has not acted on the signal by then is taken to be waiting for the call. */
#define PATIENCE (1500 * MILLISECOND)
/* Time for a framework to give up a call that it tries twice. */
#define CANCELLED_FOR SECOND

static _Atomic uint64_t signalled_at, cancelled_at;
static _Atomic uint64_t unhandled_since; /* 0 once Python has acted on every signal. */
static __thread uint64_t ended_by;       /* The value of `signalled_at` that has ended a wait of this thread's. */
static struct {
  int (*is_running)(void);
  int (*add_pending_call)(int (*)(void *), void *);
  atomic_flag is_asked;
} python;
static atomic_flag installing = ATOMIC_FLAG_INIT;

/* Each handler of the program's gets a wrapper of its own, for good. A library that saves ours and restores
 * it later then gets back just the handler that it displaced. */
enum { WRAPPERS = 8 };
static struct sigaction wrapped[WRAPPERS];
static unsigned wrappers_used;

static int note_handled(void *unused) {
  (void)unused;
  unhandled_since = 0;
  atomic_flag_clear(&python.is_asked);
  return 0;
}

/* Python makes a pending call just after it has run its signal handlers. Asking for one takes a lock that Python
 * holds only while it has some, so there is never more than one of ours. */
static void ask_python_to_tell(void) {
  if (!python.add_pending_call || !python.is_running || !python.is_running()) return;
  if (!atomic_flag_test_and_set(&python.is_asked) && python.add_pending_call(note_handled, NULL) != 0)
    atomic_flag_clear(&python.is_asked);
}

static void relay(unsigned wrapper, int number, siginfo_t *info, void *context) {
  int saved_errno = errno;
  uint64_t now = now_ns();
  if (!unhandled_since || !interrupts_pending()) unhandled_since = now;
  signalled_at = now;
  errno = saved_errno;
  if (wrapped[wrapper].sa_flags & SA_SIGINFO) wrapped[wrapper].sa_sigaction(number, info, context);
  else wrapped[wrapper].sa_handler(number);
  saved_errno = errno;
  ask_python_to_tell();
  errno = saved_errno;
}

#define EACH_WRAPPER(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7)
#define DEFINE_WRAPPER(n) \
  static void wrapper_##n(int number, siginfo_t *info, void *context) { relay(n, number, info, context); }
#define LIST_WRAPPER(n) wrapper_##n,
EACH_WRAPPER(DEFINE_WRAPPER)
static void (*const wrappers[WRAPPERS])(int, siginfo_t *, void *) = {EACH_WRAPPER(LIST_WRAPPER)};

static void install(void) {
  struct sigaction current, displaced;
  if (sigaction(SIGINT, NULL, &current) != 0 || current.sa_handler == SIG_DFL || current.sa_handler == SIG_IGN) return;
  for (unsigned wrapper = 0; wrapper < wrappers_used; wrapper++)
    if (current.sa_sigaction == wrappers[wrapper]) return;

  unsigned wrapper = 0;
  while (wrapper < wrappers_used && wrapped[wrapper].sa_handler != current.sa_handler) wrapper++;
  if (wrapper == WRAPPERS) return;
  if (wrapper == wrappers_used) wrapped[wrappers_used++] = current;

  struct sigaction ours = current;
  ours.sa_sigaction = wrappers[wrapper];
  ours.sa_flags |= SA_SIGINFO;
  /* If another thread changed the handler just now, its choice stands. */
  if (sigaction(SIGINT, &ours, &displaced) == 0 && displaced.sa_handler != current.sa_handler)
    (void)sigaction(SIGINT, &displaced, NULL);
}

void interrupts_watch(void) {
  if (atomic_flag_test_and_set(&installing)) return;
  install();
  atomic_flag_clear(&installing);
}

void interrupts_prepare(void) {
  python.is_running = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
  python.add_pending_call = dlsym(RTLD_DEFAULT, "Py_AddPendingCall");
}

bool interrupts_pending(void) {
  uint64_t time = signalled_at;
  return time && now_ns() - time < GRACE;
}

bool interrupts_end_wait(uint64_t began) {
  uint64_t signalled = signalled_at, unhandled = unhandled_since, cancelled = cancelled_at;
  bool is_main_thread = syscall(SYS_gettid) == getpid();
  if (!is_main_thread && cancelled && began < cancelled + CANCELLED_FOR) return true;
  if (!unhandled || !interrupts_pending()) return false;
  /* A later call of the main thread's may be the handler's first, made before Python has run the pending call. */
  if (is_main_thread ? began <= signalled : now_ns() - unhandled > PATIENCE) ended_by = signalled;
  return ended_by == signalled;
}

void interrupts_cancel_waits(void) {
  cancelled_at = now_ns();
  (void)kill(getpid(), SIGINT); /* Cannot fail for this process. */
}

void interrupts_clear(void) { signalled_at = unhandled_since = 0; }

void interrupts_after_fork(void) { atomic_flag_clear(&installing); }
