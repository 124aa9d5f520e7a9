#include "cuda/contexts/context.h"

#include "cuda/devices/attributes.h"
#include "cuda/devices/slots.h"
#include "cuda/devices/visible.h"
#include "cuda/memory/peers.h"
#include "cuda/memory/regions.h"
#include "cuda/mps/client.h"
#include "cuda/work/capture.h"
#include "machine.h"

enum { CONTEXT_MEMORY = 64 << 20 };

static bool is_spoilt[MAX_GPUS];

struct context *context_create(int device) {
    struct context *context = object_create(CONTEXT, sizeof *context, NULL);
    if (!context) return NULL;
    context->device = device;
    queue_prepare(&context->queue, context);
    return context;
}

/* As on an H100: if a new context finds only about a fifth of the memory it needs, every later one fails. */
static CUresult take_slot(int device, struct card *card, struct client **client) {
    if (is_spoilt[device]) return CUDA_ERROR_LAUNCH_FAILED;
    CUresult result = slots_take(card, mps_server(), CONTEXT_MEMORY, client);
    if (result != CUDA_ERROR_OUT_OF_MEMORY) return result;
    uint64_t ticket = card_enter(card);
    uint64_t free = slots_free_memory(card);
    is_spoilt[device] = free >= CONTEXT_MEMORY / 6 && free <= CONTEXT_MEMORY / 4;
    card_leave(card, ticket);
    return result;
}

CUresult context_activate(struct context *context) {
    struct card *card = &machine->cards[visible_gpu(context->device)];
    struct client *client;
    TRY(take_slot(context->device, card, &client));
    context->stack_limit = machine->description.stack / (MULTIPROCESSORS * THREADS_PER_MULTIPROCESSOR);
    CUresult result = queue_open(&context->queue, card, client);
    if (result != CUDA_SUCCESS) slots_release(card, client);
    return result;
}

void context_deactivate(struct context *context) {
    if (!context_is_active(context)) return;
    capture_abandon_all_of(context);
    object_destroy_all_of(context);
    region_remove_all_of(context);
    peers_forget(context);
    context->default_streams = NULL;
    context->legacy_tail = context->blocking_tail = (struct mark){0};
    slots_release(context->queue.card, context->queue.client);
    queue_close(&context->queue);
}

CUresult context_charge(struct context *context, int64_t bytes) {
    struct card *card = context->queue.card;
    uint64_t ticket = card_enter(card);
    bool fits = bytes <= slots_free_memory(card);
    if (fits) context->queue.client->memory += bytes;
    card_leave(card, ticket);
    return fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void context_refund(struct context *context, int64_t bytes) {
    uint64_t ticket = card_enter(context->queue.card);
    context->queue.client->memory -= bytes;
    card_leave(context->queue.card, ticket);
}
