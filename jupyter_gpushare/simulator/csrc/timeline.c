#include "timeline.h"

#define SLICE (2 * MILLISECOND)

static nanoseconds work_left(const struct client *client) {
    return client->pid != 0 ? larger(0, client->submitted - client->served) : 0;
}

static nanoseconds turn_left(const struct card *card) {
    return larger(0, smaller(card->slice_end - card->now, work_left(&card->clients[card->running_slot])));
}

static bool begin_next_turn(struct card *card) {
    for (unsigned step = 1; step <= card->slots; step++) {
        unsigned slot = (card->running_slot + step) % card->slots;
        if (work_left(&card->clients[slot]) == 0) continue;
        card->running_slot = slot;
        card->slice_end = card->now + SLICE;
        return true;
    }
    return false;
}

static void serve_running_slot(struct card *card, nanoseconds until) {
    struct client *client = &card->clients[card->running_slot];
    nanoseconds start = card->now;
    nanoseconds duration = larger(0, smaller(turn_left(card), until - start)), end = start + duration;
    if (client->last_served_at != start)
        client->runs[client->run_count++ % REMEMBERED_RUNS] = (struct run){client->served, start};
    client->served = smaller(client->served + duration, client->submitted);
    client->last_served_at = end;
    usage_add(&client->usage, start, end);
    usage_add(&card->usage, start, end);
    card->busy += duration;
    card->now = end;
}

void timeline_play(struct card *card, nanoseconds until) {
    while (card->now < until) {
        if (turn_left(card) > 0 || begin_next_turn(card))
            serve_running_slot(card, until);
        else
            card->now = card->slice_end = until;
    }
}

nanoseconds timeline_earliest_arrival(const struct card *card, const struct client *client, position target) {
    nanoseconds wait = client == &card->clients[card->running_slot] ? 0 : turn_left(card);
    return card->now + wait + (target - client->served);
}

nanoseconds timeline_arrival(const struct client *client, position reached) {
    uint64_t remembered = smaller(client->run_count, REMEMBERED_RUNS);
    struct run run = {0};
    /* If the right run is forgotten, as after a long stop, the oldest one gives an estimate. */
    for (uint64_t age = 1; age <= remembered; age++) {
        run = client->runs[(client->run_count - age) % REMEMBERED_RUNS];
        if (run.from < reached) break;
    }
    return run.time + (reached - run.from);
}
