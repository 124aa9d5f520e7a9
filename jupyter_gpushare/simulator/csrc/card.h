/* One GPU as all processes share it. All zeros is an idle card.
 *
 * A client is one CUDA context, or the memory that a process holds outside its contexts.
 * Everything here but card_enter needs the card to have been entered.
 */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "usage.h"

enum { MAX_CLIENTS = 128, REMEMBERED_RUNS = 256 };

/* A point on a client's own clock, which runs only while that client holds the card. */
typedef nanoseconds position;

/* The start of an unbroken spell on the card. */
struct run {
    position from;
    nanoseconds time;
};

struct client {
    pid_t pid;        /* 0 in a free slot */
    pid_t mps_server; /* 0 without MPS; a server names itself */
    bool is_only_memory;
    bool is_checkpointed; /* it keeps its slot, but is not on the card */
    int64_t memory;
    position submitted; /* where its work ends */
    position served;    /* how far it has come */
    nanoseconds last_served_at;
    uint64_t run_count;
    struct run runs[REMEMBERED_RUNS];
    struct usage usage;
};

static inline bool client_is_present(const struct client *client) {
    return client->pid != 0 && !client->is_checkpointed;
}

struct card_lock {
    _Atomic uint64_t holder; /* a ticket, or 0 */
    _Atomic uint64_t last_ticket;
};

struct card {
    struct card_lock lock;
    nanoseconds now;  /* how far the timeline has been played */
    nanoseconds busy; /* in all */
    nanoseconds slice_end;
    nanoseconds deaths_checked_at;
    unsigned running_slot;
    _Atomic unsigned slots; /* no client lies at or beyond this index */
    struct usage usage;
    struct client clients[MAX_CLIENTS];
};

/* Locks the card and brings it up to the present. The result is for card_leave. */
uint64_t card_enter(struct card *card);
void card_leave(struct card *card, uint64_t ticket);

/* NULL if every slot is taken. */
struct client *card_add_client(struct card *card);
void card_remove_client(struct client *client);
void card_remove_dead_clients(struct card *card);

int64_t card_free_memory(struct card *card);
/* What a process holds, or will once it is restored. */
int64_t card_memory_of(const struct card *card, pid_t pid);
bool card_has_work_of(const struct card *card, pid_t pid);
void card_set_checkpointed(struct card *card, pid_t pid, bool is_checkpointed);

/* Whether any process but `pid` has a context here, other than through this MPS server. */
bool card_has_other_context(const struct card *card, pid_t pid, pid_t mps_server);
unsigned card_count_mps_clients(const struct card *card, pid_t mps_server);
/* Whether another process has work here, or has had since then. */
bool card_was_contended(const struct card *card, nanoseconds since);
