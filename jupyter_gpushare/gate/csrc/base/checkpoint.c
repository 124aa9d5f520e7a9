#include "base/checkpoint.h"

#include <errno.h>

#include "base/system.h"

/* A call marks its thread's own slot with no fence, so that it costs next to nothing. This pause is ample for
 * such a mark to be seen, and for the private calls that a library makes right after a public one to end. */
#define QUIET_PAUSE (50 * MILLISECOND)
#define WAIT_POLL (2 * MILLISECOND)
/* The thread could be one that the checkpoint itself is waiting for. */
#define THREAD_EXIT_LIMIT (20 * SECOND)
enum { OPEN, SHUTTING, SHUT };
enum { SLOTS = 1024 };

struct slot {
  _Alignas(64) _Atomic pid_t thread;
  _Atomic bool is_inside;
};

static __thread struct caller {
  struct slot *slot;
  unsigned depth;
  bool is_own;
} this_caller;

static struct slot slots[SLOTS], shared_slot;
static _Atomic unsigned next_slot;
static struct checkpoint_page never_shut;
static struct checkpoint_page *_Atomic page = &never_shut;
static void (*on_wait_ended)(void);

extern int __cxa_thread_atexit_impl(void (*function)(void *), void *argument, void *library);
extern void *__dso_handle;

static void await_open(uint64_t deadline) {
  struct checkpoint_page *shared = page;
  uint32_t state = SHUTTING;
  if (atomic_compare_exchange_strong(&shared->state, &state, OPEN) || state == OPEN) return;
  int saved_errno = errno;
  shared->waiters++;
  while (shared->state == SHUT && now_ns() < deadline) nap(WAIT_POLL);
  shared->waiters--;
  on_wait_ended();
  errno = saved_errno;
}

/* The driver frees its data for a thread as that ends. This runs before any destructor of a pthread key. */
static void at_thread_exit(void *unused) {
  (void)unused;
  await_open(now_ns() + THREAD_EXIT_LIMIT);
}

static struct slot *take_slot(void) {
  pid_t process = getpid(), self = (pid_t)syscall(SYS_gettid);
  if (self != process && !this_caller.is_own) (void)__cxa_thread_atexit_impl(at_thread_exit, NULL, &__dso_handle);
  for (unsigned tries = 0; tries < SLOTS; tries++) {
    struct slot *slot = &slots[next_slot++ % SLOTS];
    pid_t owner = slot->thread;
    bool is_free = !owner || (syscall(SYS_tgkill, process, owner, 0) != 0 && errno == ESRCH);
    if (is_free && atomic_compare_exchange_strong(&slot->thread, &owner, self)) return slot;
  }
  shared_slot.thread = self; /* Its mark cannot be trusted, so the barrier is never shut again. */
  return &shared_slot;
}

struct caller *checkpoint_enter(void) {
  struct caller *caller = &this_caller;
  if (caller->depth++ > 0) return caller;
  if (!caller->slot) {
    int saved_errno = errno;
    caller->slot = take_slot();
    errno = saved_errno;
  }
  atomic_store_explicit(&caller->slot->is_inside, true, memory_order_relaxed);
  atomic_signal_fence(memory_order_seq_cst);
  while (page->state != OPEN) await_open(UINT64_MAX);
  return caller;
}

void checkpoint_leave(struct caller *const *caller) {
  if (--(*caller)->depth == 0) atomic_store_explicit(&(*caller)->slot->is_inside, false, memory_order_release);
}

static bool has_calls(void) {
  for (unsigned index = 0; index < SLOTS; index++)
    if (slots[index].is_inside) return true;
  return shared_slot.thread != 0;
}

bool checkpoint_shut(struct checkpoint_page *shared) {
  page = shared;
  shared->state = SHUTTING;
  bool was_quiet = !has_calls();
  for (uint64_t end = now_ns() + QUIET_PAUSE; now_ns() < end;) nap(WAIT_POLL);
  /* A call that came meanwhile has opened it again. */
  uint32_t state = SHUTTING;
  if (was_quiet && !has_calls() && atomic_compare_exchange_strong(&shared->state, &state, SHUT)) return true;
  shared->state = OPEN;
  return false;
}

void checkpoint_note_own_thread(void) { this_caller.is_own = true; }

void checkpoint_prepare(void (*after_wait)(void)) { on_wait_ended = after_wait; }

void checkpoint_after_fork(void) {
  page = &never_shut;
  for (unsigned index = 0; index < SLOTS; index++)
    if (slots[index].thread) slots[index] = (struct slot){0};
  shared_slot.thread = 0;
  if (this_caller.slot) {
    this_caller.slot = &slots[0];
    slots[0] = (struct slot){.thread = getpid(), .is_inside = this_caller.depth > 0};
  }
}
