#include "cuda/memory/charges.h"

#include "cuda/devices/slots.h"
#include "cuda/devices/visible.h"
#include "cuda/mps/client.h"

/* A slot is held only while there is memory in it, so that NVML lists no process that has nothing. */
static struct client *holders[MAX_GPUS];

static CUresult charge(struct card *card, struct client **holder, int64_t bytes) {
    if (bytes > slots_free_memory(card)) return CUDA_ERROR_OUT_OF_MEMORY;
    if (!*holder) *holder = card_add_client(card);
    if (!*holder) return CUDA_ERROR_OUT_OF_MEMORY;
    (*holder)->is_only_memory = true;
    (*holder)->mps_server = mps_server();
    (*holder)->memory += bytes;
    return CUDA_SUCCESS;
}

CUresult charges_add(int device, int64_t bytes) {
    struct card *card = &machine->cards[visible_gpu(device)];
    TRY(slots_fault(card));
    uint64_t ticket = card_enter(card);
    CUresult result = charge(card, &holders[device], bytes);
    card_leave(card, ticket);
    return result;
}

void charges_refund(int device, int64_t bytes) {
    struct card *card = &machine->cards[visible_gpu(device)];
    uint64_t ticket = card_enter(card);
    holders[device]->memory -= bytes;
    if (holders[device]->memory == 0) {
        card_remove_client(holders[device]);
        holders[device] = NULL;
    }
    card_leave(card, ticket);
}
