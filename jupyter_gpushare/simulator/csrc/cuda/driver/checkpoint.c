/* The checkpoint calls, which any process may make about any other.
 *
 * Simulated device memory is host memory already, so a checkpoint only takes it off the cards' books.
 * These calls do not enter the driver: they must work in a process that is itself locked.
 *
 * Seen on an H100: a process can checkpoint itself, a lock waits for queued work, nothing is left on the card,
 * cuCtxSynchronize then crashes, and an MPS client is refused. Reported of driver 580: a restore that lacked room
 * cannot be repeated. Our own choices: managed or shared memory is refused, and a lock ends if its caller dies
 * while waiting. */
#include "cuda/driver/driver.h"
#include "cuda/driver/process.h"
#include "identity.h"

enum { FIRST_CUDA_WITH_CHECKPOINTS = 12080 };

/* The starts of what the driver's callers give. */
struct lock_options {
    unsigned milliseconds; /* 0 for no limit */
};

struct restore_options {
    const void *other_gpus;
    unsigned other_gpu_count;
};

static bool is_quiet(const struct process_entry *process) {
    /* First, because a call under way can still add work. */
    bool has_work = process->activity > 0;
    for (int gpu = 0; gpu < machine->description.gpus && !has_work; gpu++) {
        struct card *card = &machine->cards[gpu];
        uint64_t ticket = card_enter(card);
        has_work = card_has_work_of(card, process->pid);
        card_leave(card, ticket);
    }
    return !has_work;
}

static CUresult await_quiet(const struct process_entry *process, nanoseconds limit) {
    pid_t pid = process->pid;
    for (nanoseconds start = monotonic_time(); process_find(pid) == process; nap(MILLISECOND)) {
        if (is_quiet(process)) return CUDA_SUCCESS;
        if (limit > 0 && monotonic_time() - start > limit) return CUDA_ERROR_NOT_READY;
    }
    return CUDA_ERROR_NOT_INITIALIZED;
}

static CUresult lock(struct process_entry *process, const void *options) {
    const struct lock_options *given = options;
    process_set_state(process, BEING_LOCKED);
    CUresult result = await_quiet(process, given ? given->milliseconds * MILLISECOND : 0);
    process_set_state(process, result == CUDA_SUCCESS ? LOCKED : RUNNING);
    return result;
}

static void leave_cards(pid_t pid) {
    for (int gpu = 0; gpu < machine->description.gpus; gpu++) {
        struct card *card = &machine->cards[gpu];
        uint64_t ticket = card_enter(card);
        card_set_checkpointed(card, pid, true);
        card_leave(card, ticket);
    }
}

static CUresult checkpoint(struct process_entry *process, const void *options) {
    (void)options;
    if (process->unsavable > 0) return CUDA_ERROR_NOT_SUPPORTED;
    leave_cards(process->pid);
    process_set_state(process, CHECKPOINTED);
    return CUDA_SUCCESS;
}

static CUresult return_to_card(struct card *card, pid_t pid) {
    int64_t room = card_free_memory(card), needed = card_memory_of(card, pid);
    if (needed == 0) return CUDA_SUCCESS;
    if (machine->faults.is_lost[gpu_of(card)]) return CUDA_ERROR_DEVICE_UNAVAILABLE;
    if (machine->description.is_exclusive && card_has_other_context(card, pid, 0))
        return CUDA_ERROR_DEVICE_UNAVAILABLE;
    if (needed > room) return CUDA_ERROR_OUT_OF_MEMORY;
    card_set_checkpointed(card, pid, false);
    return CUDA_SUCCESS;
}

static CUresult restore(struct process_entry *process, const void *options) {
    const struct restore_options *given = options;
    if (given && given->other_gpu_count > 0) return CUDA_ERROR_NOT_SUPPORTED;
    if (process->is_beyond_restoring) return CUDA_ERROR_OPERATING_SYSTEM;
    CUresult result = CUDA_SUCCESS;
    for (int gpu = 0; gpu < machine->description.gpus && result == CUDA_SUCCESS; gpu++) {
        struct card *card = &machine->cards[gpu];
        uint64_t ticket = card_enter(card);
        result = return_to_card(card, process->pid);
        card_leave(card, ticket);
    }
    process->is_beyond_restoring = result == CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS)
        process_set_state(process, LOCKED);
    else
        leave_cards(process->pid);
    return result;
}

static CUresult unlock(struct process_entry *process, const void *options) {
    (void)options;
    process_set_state(process, RUNNING);
    return CUDA_SUCCESS;
}

static CUresult find_target(const char *symbol, pid_t pid, struct process_entry **process) {
    TRY(driver_check());
    if (driver_cuda_version() < FIRST_CUDA_WITH_CHECKPOINTS) return CUDA_ERROR_NOT_SUPPORTED;
    TRY(staged_failure(symbol));
    CHECK_ARGUMENT(pid > 0);
    *process = process_find(pid);
    return *process ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

static enum process_state state_of(const struct process_entry *process) {
    enum process_state state = process->state;
    return state == BEING_LOCKED ? RUNNING : state;
}

static CUresult take_step(const char *symbol, pid_t pid, enum process_state from,
                          CUresult (*step)(struct process_entry *, const void *), const void *options) {
    /* A claim keeps other processes out, but not this one's other threads. */
    static atomic_bool is_in_hand[MAX_PROCESSES];
    struct process_entry *process;
    TRY(find_target(symbol, pid, &process));
    if (process->is_mps_client) return CUDA_ERROR_NOT_SUPPORTED;
    atomic_bool *in_hand = &is_in_hand[process - machine->processes];
    if (atomic_exchange(in_hand, true)) return CUDA_ERROR_ILLEGAL_STATE;
    CUresult result = CUDA_ERROR_ILLEGAL_STATE;
    if (machine_claim(&process->control)) {
        if (state_of(process) == from) result = step(process, options);
        machine_disclaim(&process->control);
    }
    *in_hand = false;
    return result;
}

#define STEP_ENTRY(symbol, from, step)                                             \
    ENTRY(symbol, FIRST_CUDA_WITH_CHECKPOINTS, (pid_t pid, const void *options)) { \
        return take_step(__func__, pid, from, step, options);                      \
    }

STEP_ENTRY(cuCheckpointProcessLock, RUNNING, lock)
STEP_ENTRY(cuCheckpointProcessCheckpoint, LOCKED, checkpoint)
STEP_ENTRY(cuCheckpointProcessRestore, CHECKPOINTED, restore)
STEP_ENTRY(cuCheckpointProcessUnlock, LOCKED, unlock)

ENTRY(cuCheckpointProcessGetState, FIRST_CUDA_WITH_CHECKPOINTS, (pid_t pid, enum process_state *state)) {
    struct process_entry *process;
    TRY(find_target(__func__, pid, &process));
    CHECK_ARGUMENT(state);
    *state = state_of(process);
    return CUDA_SUCCESS;
}
