#include "cuda/devices/slots.h"

#include <unistd.h>

#include "cuda/mps/client.h"
#include "cuda/mps/limits.h"
#include "machine.h"

enum { MAX_MPS_CLIENTS = 48 };

static CUresult take_slot(struct card *card, pid_t server, int64_t memory, struct client **client) {
    card_remove_dead_clients(card);
    if (machine->description.is_exclusive && card_has_other_context(card, getpid(), server))
        return CUDA_ERROR_DEVICE_UNAVAILABLE;
    if (server && card_count_mps_clients(card, server) >= MAX_MPS_CLIENTS)
        return CUDA_ERROR_MPS_MAX_CLIENTS_REACHED;
    *client = slots_free_memory(card) >= memory ? card_add_client(card) : NULL;
    if (!*client) return CUDA_ERROR_OUT_OF_MEMORY;
    (*client)->mps_server = server;
    (*client)->memory = memory;
    mps_note_contexts(gpu_of(card), 1);
    return CUDA_SUCCESS;
}

CUresult slots_take(struct card *card, pid_t server, int64_t memory, struct client **client) {
    TRY(slots_fault(card));
    uint64_t ticket = card_enter(card);
    CUresult result = take_slot(card, server, memory, client);
    card_leave(card, ticket);
    return result;
}

void slots_release(struct card *card, struct client *client) {
    uint64_t ticket = card_enter(card);
    card_remove_client(client);
    mps_note_contexts(gpu_of(card), -1);
    card_leave(card, ticket);
}

CUresult slots_fault(const struct card *card) {
    return machine->faults.is_lost[gpu_of(card)] ? CUDA_ERROR_LAUNCH_FAILED : mps_status();
}

int64_t slots_free_memory(struct card *card) {
    int64_t unused = card_free_memory(card), limit = mps_memory_limit(gpu_of(card));
    if (limit == NO_MEMORY_LIMIT) return unused;
    return larger(0, smaller(unused, limit - card_memory_of(card, getpid())));
}
