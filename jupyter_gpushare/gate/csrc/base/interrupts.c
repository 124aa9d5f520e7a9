#include "base/interrupts.h"

#include <errno.h>

#include "base/system.h"

/* Long enough for a whole backward pass. The end of the cell cuts it short. */
#define GRACE (5 * SECOND)

static _Atomic uint64_t pending_until;
static atomic_flag installing = ATOMIC_FLAG_INIT;

/* Each handler of the program's gets a wrapper of its own, for good. A library that saves ours and restores
 * it later then gets back just the handler that it displaced. */
enum { WRAPPERS = 8 };
static struct sigaction wrapped[WRAPPERS];
static unsigned wrappers_used;

static void relay(unsigned wrapper, int number, siginfo_t *info, void *context) {
  int saved_errno = errno;
  pending_until = now_ns() + GRACE;
  errno = saved_errno;
  if (wrapped[wrapper].sa_flags & SA_SIGINFO) wrapped[wrapper].sa_sigaction(number, info, context);
  else wrapped[wrapper].sa_handler(number);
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

bool interrupts_pending(void) {
  uint64_t until = pending_until;
  return until && now_ns() < until;
}

void interrupts_clear(void) { pending_until = 0; }

void interrupts_after_fork(void) { atomic_flag_clear(&installing); }
