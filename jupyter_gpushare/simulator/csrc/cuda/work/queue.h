/* A context's unfinished work, in the order in which it ends on the context's own clock.
 *
 * Work retires once the timeline has passed its end and its effect has been applied. Whoever asks
 * about work retires it, so no answer waits for another thread to wake. A thread of the queue's own
 * runs host functions, and the effects that nobody asks about.
 *
 * The calls marked "unlocks" can let go of the driver's lock. Of the objects found before such a
 * call, only contexts may be touched after it.
 */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "card.h"
#include "cuda/work/work.h"

struct queue {
    const struct context *context;
    struct card *card;
    struct client *client; /* NULL while the queue is closed */
    uint64_t closings;
    pthread_t thread;
    TAILQ_HEAD(pending_list, pending) pending;
    unsigned launches;
    position retired;
    bool is_applying, thread_is_idle;
    CUresult fault; /* sticky */
    pthread_cond_t changed;
};

/* Once, before it is first opened. */
void queue_prepare(struct queue *queue, const struct context *context);
CUresult queue_open(struct queue *queue, struct card *card, struct client *client);
/* It must have been drained. */
void queue_close(struct queue *queue);

/* The sticky error. One that comes from outside the context also drops its work. */
CUresult queue_fault(struct queue *queue);

/* Adds one launch that starts no earlier than `after`, and has these steps inside it. Says where it ends. */
position queue_submit(struct queue *queue, position after, const struct work *work, const struct step *steps,
                      size_t step_count);

/* Unlocks. */
CUresult queue_query(struct queue *queue, position target);
CUresult queue_wait(struct queue *queue, position target);
CUresult queue_wait_for_all(struct queue *queue);
CUresult queue_wait_for_room(struct queue *queue);
/* Unlocks, and returns only when the queue is empty, whatever other threads add. */
void queue_drain(struct queue *queue);
