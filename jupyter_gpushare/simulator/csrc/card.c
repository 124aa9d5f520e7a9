#include "card.h"

#include <string.h>
#include <unistd.h>

#include "card_lock.h"
#include "machine.h"
#include "timeline.h"

#define DEATH_CHECK_INTERVAL (20 * MILLISECOND)

uint64_t card_enter(struct card *card) {
    uint64_t ticket = card_lock_take(&card->lock);
    nanoseconds now = monotonic_time();
    if (now - card->deaths_checked_at > DEATH_CHECK_INTERVAL) {
        card->deaths_checked_at = now;
        card_remove_dead_clients(card);
    }
    timeline_play(card, now);
    return ticket;
}

void card_leave(struct card *card, uint64_t ticket) { card_lock_release(&card->lock, ticket); }

/* Atomic, because a count that shrank in a race would leave a client unserved for ever. */
static void include_slot(struct card *card, unsigned slot) {
    unsigned slots = card->slots;
    while (slots <= slot && !atomic_compare_exchange_weak(&card->slots, &slots, slot + 1)) continue;
}

struct client *card_add_client(struct card *card) {
    for (unsigned slot = 0; slot < MAX_CLIENTS; slot++) {
        struct client *client = &card->clients[slot];
        if (client->pid != 0 || !machine_claim(client)) continue;
        memset(client, 0, sizeof *client);
        include_slot(card, slot);
        client->pid = getpid();
        return client;
    }
    return NULL;
}

void card_remove_client(struct client *client) {
    client->pid = 0;
    machine_disclaim(client);
}

void card_remove_dead_clients(struct card *card) {
    for (unsigned slot = 0; slot < card->slots; slot++) {
        struct client *client = &card->clients[slot];
        pid_t pid = client->pid;
        /* The second look is for a caller that was stopped, and lost the lock, in between. */
        if (pid != 0 && !machine_is_claimed(client) && client->pid == pid) client->pid = 0;
    }
}

int64_t card_free_memory(struct card *card) {
    card_remove_dead_clients(card);
    int64_t used = 0;
    for (unsigned slot = 0; slot < card->slots; slot++)
        if (client_is_present(&card->clients[slot])) used += card->clients[slot].memory;
    return larger(0, machine->description.memory - used);
}

int64_t card_memory_of(const struct card *card, pid_t pid) {
    int64_t used = 0;
    for (unsigned slot = 0; slot < card->slots; slot++)
        if (card->clients[slot].pid == pid) used += card->clients[slot].memory;
    return used;
}

bool card_has_work_of(const struct card *card, pid_t pid) {
    for (unsigned slot = 0; slot < card->slots; slot++) {
        const struct client *client = &card->clients[slot];
        if (client->pid == pid && client->served < client->submitted) return true;
    }
    return false;
}

void card_set_checkpointed(struct card *card, pid_t pid, bool is_checkpointed) {
    for (unsigned slot = 0; slot < card->slots; slot++)
        if (card->clients[slot].pid == pid) card->clients[slot].is_checkpointed = is_checkpointed;
}

bool card_has_other_context(const struct card *card, pid_t pid, pid_t mps_server) {
    for (unsigned slot = 0; slot < card->slots; slot++) {
        const struct client *client = &card->clients[slot];
        if (!client_is_present(client) || client->is_only_memory || client->pid == pid) continue;
        if (!mps_server || client->mps_server != mps_server) return true;
    }
    return false;
}

unsigned card_count_mps_clients(const struct card *card, pid_t mps_server) {
    unsigned count = 0;
    for (unsigned slot = 0; slot < card->slots; slot++) {
        const struct client *client = &card->clients[slot];
        if (client->is_only_memory) continue;
        count += client->pid != 0 && client->pid != mps_server && client->mps_server == mps_server;
    }
    return count;
}

bool card_was_contended(const struct card *card, nanoseconds since) {
    for (unsigned slot = 0; slot < card->slots; slot++) {
        const struct client *client = &card->clients[slot];
        bool has_worked = client->served < client->submitted || client->last_served_at > since;
        if (client->pid != 0 && client->pid != getpid() && has_worked) return true;
    }
    return false;
}
