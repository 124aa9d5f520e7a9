#include "cuda/driver/process.h"

#include <errno.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "machine.h"

#define LOCKER_CHECK_INTERVAL (100 * MILLISECOND)

static struct process_entry *self;

CUresult process_begin(bool is_mps_client) {
    for (struct process_entry *process = machine->processes; process < machine->processes + MAX_PROCESSES; process++) {
        if (!machine_claim(process)) continue;
        process->pid = 0;
        process->state = RUNNING;
        process->activity = process->unsavable = 0;
        process->is_mps_client = is_mps_client;
        process->is_beyond_restoring = false;
        process->pid = getpid();
        self = process;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static void await_running(void) {
    for (uint32_t state; (state = self->state) != RUNNING;) {
        /* A process that died while it waited for the lock never got it. */
        if (state == BEING_LOCKED && !machine_is_claimed(&self->control) &&
            atomic_compare_exchange_strong(&self->state, &state, RUNNING))
            return;
        struct timespec limit = as_timespec(LOCKER_CHECK_INTERVAL);
        long result = syscall(SYS_futex, &self->state, FUTEX_WAIT, state, &limit);
        if (result != 0 && errno != EAGAIN && errno != EINTR && errno != ETIMEDOUT) crash("futex failed");
    }
}

void process_begin_call(void) {
    /* Counted before the state is read, so a locker either sees this call or is seen by it. */
    for (self->activity++; self->state != RUNNING; self->activity++) {
        self->activity--;
        await_running();
    }
}

void process_crash_if_checkpointed(void) {
    if (self && self->state == CHECKPOINTED && self->pid == getpid()) raise(SIGSEGV);
}

void process_end_call(void) { self->activity--; }

void process_count_effects(int change) { self->activity += change; }

void process_count_unsavable(int change) { self->unsavable += change; }

struct process_entry *process_find(pid_t pid) {
    for (struct process_entry *process = machine->processes; process < machine->processes + MAX_PROCESSES; process++)
        if (process->pid == pid && machine_is_claimed(process)) return process;
    return NULL;
}

void process_set_state(struct process_entry *process, enum process_state state) {
    process->state = state;
    if (syscall(SYS_futex, &process->state, FUTEX_WAKE, INT32_MAX) < 0) crash("futex failed");
}
