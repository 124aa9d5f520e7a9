/* Whether this process may have a place on a card, and how much of the card's memory. */
#pragma once

#include "card.h"
#include "cuda/driver/results.h"

/* `mps_server` is 0 without MPS. */
CUresult slots_take(struct card *card, pid_t mps_server, int64_t memory, struct client **client);
void slots_release(struct card *card, struct client *client);

/* The error that has ended all of this process's work on the card, if any has. */
CUresult slots_fault(const struct card *card);

/* The card must have been entered. */
int64_t slots_free_memory(struct card *card);
