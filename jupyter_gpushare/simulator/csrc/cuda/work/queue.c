#include "cuda/work/queue.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>

#include "cuda/devices/slots.h"
#include "cuda/driver/driver.h"
#include "cuda/driver/process.h"
#include "cuda/memory/ordered_memory.h"
#include "cuda/memory/regions.h"
#include "cuda/mps/client.h"
#include "cuda/work/event.h"
#include "machine.h"
#include "timeline.h"

enum { MAX_LAUNCHES = 1024 };

/* Events are stamped at least this often, well before the card forgets when they were reached. */
#define TIDYING_INTERVAL (100 * MILLISECOND)
#define FAR_AWAY (INT64_MAX / 2)

struct pending {
    TAILQ_ENTRY(pending) link;
    struct work work;
    position end;
    nanoseconds submitted_at;
    bool is_launch;
};

/* How much a thread is willing to do itself in order to retire work. */
enum effort { BOOKKEEPING, MEMORY_EFFECTS, EVERYTHING };

static enum effort effort_needed(const struct work *work) {
    return work->effect == CALL_HOST ? EVERYTHING : work_is_visible(work) ? MEMORY_EFFECTS : BOOKKEEPING;
}

CUresult queue_fault(struct queue *queue) {
    CUresult from_outside = queue->client ? slots_fault(queue->card) : CUDA_SUCCESS;
    if (from_outside != CUDA_SUCCESS) {
        queue->fault = from_outside;
        uint64_t ticket = card_enter(queue->card);
        queue->client->served = queue->client->submitted;
        card_leave(queue->card, ticket);
    }
    return queue->fault;
}

/* The card must have been entered. */
static void publish_backlog(const struct queue *queue) {
    const struct client *client = queue->client;
    if (client->served < client->submitted)
        mps_note_work_until(timeline_earliest_arrival(queue->card, client, client->submitted));
}

static bool goes_wrong(struct queue *queue, const struct pending *pending) {
    enum corruption corruption = machine->faults.corruption[gpu_of(queue->card)];
    if (corruption != WHEN_CONTENDED) return corruption == ALWAYS;
    uint64_t ticket = card_enter(queue->card);
    bool was_contended = card_was_contended(queue->card, pending->submitted_at);
    card_leave(queue->card, ticket);
    return was_contended;
}

static position read_served(struct queue *queue) {
    uint64_t ticket = card_enter(queue->card);
    position served = queue->client->served;
    card_leave(queue->card, ticket);
    return served;
}

static void stamp_event(struct queue *queue, const struct pending *pending) {
    uint64_t ticket = card_enter(queue->card);
    nanoseconds time = timeline_arrival(queue->client, pending->end);
    card_leave(queue->card, ticket);
    event_stamp(pending->work.event, pending->end, time);
}

static void apply_unlocked(struct queue *queue, const struct work *work) {
    if (queue->fault == CUDA_SUCCESS) queue->fault = work_check_memory(work, queue->context);
    if (queue->fault == CUDA_SUCCESS) {
        queue->is_applying = true;
        bool uses_memory = work->effect != CALL_HOST;
        if (uses_memory) regions_begin_use();
        MUST(pthread_mutex_unlock(&driver_lock));
        work_apply(work);
        if (uses_memory) regions_end_use();
        MUST(pthread_mutex_lock(&driver_lock));
        queue->is_applying = false;
    }
    process_count_effects(-1);
    MUST(pthread_cond_broadcast(&queue->changed));
}

static void retire(struct queue *queue, enum effort effort) {
    if (queue->is_applying || TAILQ_EMPTY(&queue->pending)) return;
    /* Failed work retires too, without its effects. */
    (void)queue_fault(queue);
    position served = read_served(queue);
    for (struct pending *first; (first = TAILQ_FIRST(&queue->pending)) && first->end <= served;) {
        queue->retired = larger(queue->retired, first->end - 1);
        if (effort_needed(&first->work) > effort) return;
        if (first->work.effect == STAMP_EVENT) stamp_event(queue, first);
        if (first->work.effect == MULTIPLY) first->work.goes_wrong = goes_wrong(queue, first);
        if (first->work.effect == FREE) finish_ordered_free(first->work.target);
        if (work_is_visible(&first->work)) apply_unlocked(queue, &first->work);
        queue->launches -= first->is_launch;
        TAILQ_REMOVE(&queue->pending, first, link);
        free(first->work.staging);
        free(first);
    }
    queue->retired = larger(queue->retired, served);
}

/* Sleeps until `target` may have been reached, or something changes, or it is time to tidy. */
static void sleep_towards(struct queue *queue, position target, enum effort effort) {
    uint64_t ticket = card_enter(queue->card);
    nanoseconds wake = queue->card->now + TIDYING_INTERVAL;
    position served = queue->client->served;
    if (served < target) wake = smaller(wake, timeline_earliest_arrival(queue->card, queue->client, target));
    publish_backlog(queue);
    card_leave(queue->card, ticket);

    /* Reached but not retired: only another thread's effect is worth sleeping for, and it will say so. */
    const struct pending *first = TAILQ_FIRST(&queue->pending);
    bool is_left_to_another = queue->is_applying || (first && effort_needed(&first->work) > effort);
    if (served >= target && !is_left_to_another) return;

    struct timespec deadline = as_timespec(wake);
    int error = pthread_cond_timedwait(&queue->changed, &driver_lock, &deadline);
    if (error != 0 && error != ETIMEDOUT) crash("pthread_cond_timedwait failed");
}

static position next_visible_end(const struct queue *queue) {
    const struct pending *pending;
    TAILQ_FOREACH(pending, &queue->pending, link)
        if (work_is_visible(&pending->work)) return pending->end;
    return FAR_AWAY;
}

static void *tend_queue(void *argument) {
    struct queue *queue = argument;
    MUST(pthread_mutex_lock(&driver_lock));
    while (queue->client && pthread_equal(queue->thread, pthread_self())) {
        retire(queue, EVERYTHING);
        queue->thread_is_idle = TAILQ_EMPTY(&queue->pending);
        if (queue->thread_is_idle)
            MUST(pthread_cond_wait(&queue->changed, &driver_lock));
        else
            sleep_towards(queue, next_visible_end(queue), EVERYTHING);
    }
    MUST(pthread_mutex_unlock(&driver_lock));
    return NULL;
}

void queue_prepare(struct queue *queue, const struct context *context) {
    queue->context = context;
    pthread_condattr_t attributes;
    MUST(pthread_condattr_init(&attributes));
    MUST(pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC));
    MUST(pthread_cond_init(&queue->changed, &attributes));
    MUST(pthread_condattr_destroy(&attributes));
    TAILQ_INIT(&queue->pending);
}

CUresult queue_open(struct queue *queue, struct card *card, struct client *client) {
    /* The program's signals are not for this thread. */
    sigset_t all, before;
    MUST(sigfillset(&all));
    MUST(pthread_sigmask(SIG_SETMASK, &all, &before));
    int error = pthread_create(&queue->thread, NULL, tend_queue, queue);
    MUST(pthread_sigmask(SIG_SETMASK, &before, NULL));
    if (error != 0) return CUDA_ERROR_OUT_OF_MEMORY;
    MUST(pthread_detach(queue->thread));
    queue->card = card;
    queue->client = client;
    queue->retired = 0;
    queue->fault = CUDA_SUCCESS;
    return CUDA_SUCCESS;
}

void queue_close(struct queue *queue) {
    queue->client = NULL;
    queue->closings++;
    MUST(pthread_cond_broadcast(&queue->changed));
}

static void insert(struct queue *queue, const struct work *work, position end, bool is_launch) {
    struct pending *pending = malloc(sizeof *pending);
    if (!pending) crash("out of host memory");
    *pending = (struct pending){.work = *work, .end = end, .is_launch = is_launch};
    if (work->effect == MULTIPLY) pending->submitted_at = monotonic_time();
    struct pending *before = TAILQ_LAST(&queue->pending, pending_list);
    while (before && before->end > end) before = TAILQ_PREV(before, pending_list, link);
    if (before)
        TAILQ_INSERT_AFTER(&queue->pending, before, pending, link);
    else
        TAILQ_INSERT_HEAD(&queue->pending, pending, link);
    queue->launches += is_launch;
    if (work_is_visible(work)) process_count_effects(1);
    if (queue->thread_is_idle || work_is_visible(work)) MUST(pthread_cond_broadcast(&queue->changed));
    queue->thread_is_idle = false;
}

position queue_submit(struct queue *queue, position after, const struct work *work, const struct step *steps,
                      size_t step_count) {
    retire(queue, BOOKKEEPING);
    uint64_t ticket = card_enter(queue->card);
    position end = timeline_submit(queue->client, larger(after, queue->retired), work->duration);
    publish_backlog(queue);
    card_leave(queue->card, ticket);
    for (size_t i = 0; i < step_count; i++)
        insert(queue, &steps[i].work, end - work->duration + steps[i].end, false);
    insert(queue, work, end, true);
    return end;
}

CUresult queue_query(struct queue *queue, position target) {
    if (queue->retired < target) retire(queue, MEMORY_EFFECTS);
    TRY(queue_fault(queue));
    return queue->retired >= target ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult queue_wait(struct queue *queue, position target) {
    /* A queue that is closed meanwhile was drained first, so the wait is over. */
    for (uint64_t closings = queue->closings; queue->closings == closings && queue->retired < target;) {
        retire(queue, MEMORY_EFFECTS);
        if (queue->retired < target) sleep_towards(queue, target, MEMORY_EFFECTS);
    }
    return queue_fault(queue);
}

CUresult queue_wait_for_all(struct queue *queue) {
    const struct pending *last = TAILQ_LAST(&queue->pending, pending_list);
    return queue_wait(queue, last ? last->end : 0);
}

CUresult queue_wait_for_room(struct queue *queue) {
    while (queue->launches > MAX_LAUNCHES) TRY(queue_wait(queue, TAILQ_FIRST(&queue->pending)->end));
    return CUDA_SUCCESS;
}

void queue_drain(struct queue *queue) {
    /* A fault does not matter to work that is about to be thrown away. */
    while (!TAILQ_EMPTY(&queue->pending)) (void)queue_wait_for_all(queue);
}
