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

/* Events are stamped at least this often, well before the card forgets when they were reached. */
#define TIDYING_INTERVAL (100 * MILLISECOND)
#define WATCHING_INTERVAL (100 * MICROSECOND)

/* The waits that are blocked on one word. */
struct watch {
    LIST_ENTRY(watch) link;
    uint32_t last_seen;
    struct task *waits;
};

/* How much a thread is willing to do itself in order to retire work. */
enum effort { BOOKKEEPING, MEMORY_EFFECTS, EVERYTHING };

static enum effort effort_needed(const struct work *work) {
    if (work->effect == WAIT) return BOOKKEEPING;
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

static bool goes_wrong(struct queue *queue, const struct task *task) {
    enum corruption corruption = machine->faults.corruption[gpu_of(queue->card)];
    if (corruption != WHEN_CONTENDED) return corruption == ALWAYS;
    uint64_t ticket = card_enter(queue->card);
    bool was_contended = card_was_contended(queue->card, task->submitted_at);
    card_leave(queue->card, ticket);
    return was_contended;
}

static position read_served(struct queue *queue) {
    uint64_t ticket = card_enter(queue->card);
    position served = queue->client->served;
    card_leave(queue->card, ticket);
    return served;
}

static void stamp_event(struct queue *queue, const struct task *task) {
    uint64_t ticket = card_enter(queue->card);
    nanoseconds time = timeline_arrival(queue->client, task->end);
    card_leave(queue->card, ticket);
    event_stamp(task->work.event, task->number, time);
}

static void apply_unlocked(struct queue *queue, const struct work *work) {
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
    MUST(pthread_cond_broadcast(&queue->changed));
}

static void finish(struct queue *queue, struct task *task) {
    if (work_is_visible(&task->work)) process_count_effects(-1);
    if (task->work.effect == WAIT) mps_note_waits(-task->is_counted);
    tasks_finish(&queue->tasks, task);
}

/* `how` is tasks_start or tasks_unblock. */
static void place(struct queue *queue, position (*how)(struct tasks *, struct task *, position),
                  struct task *task) {
    uint64_t ticket = card_enter(queue->card);
    struct client *client = queue->client;
    client->submitted = larger(client->submitted, how(&queue->tasks, task, client->served));
    publish_backlog(queue);
    card_leave(queue->card, ticket);
}

static void pass(struct queue *queue, struct task *wait) {
    if (queue->fault == CUDA_SUCCESS) queue->fault = work_check_memory(&wait->work, queue->context);
    if (!wait->has_known_end) {
        place(queue, tasks_unblock, wait);
        MUST(pthread_cond_broadcast(&queue->changed));
    }
    finish(queue, wait);
}

static void watch_word(struct queue *queue, struct task *wait, uint32_t seen) {
    struct watch *watch;
    LIST_FOREACH(watch, &queue->watches, link)
        if (watch->waits->work.source == wait->work.source && watch->last_seen == seen) break;
    if (!watch) {
        watch = resize(NULL, sizeof *watch);
        *watch = (struct watch){.last_seen = seen};
        LIST_INSERT_HEAD(&queue->watches, watch, link);
        MUST(pthread_cond_broadcast(&queue->changed));
    }
    wait->next_blocked = watch->waits;
    watch->waits = wait;
}

static bool has_failed(const struct queue *queue, const struct task *wait) {
    return queue->fault != CUDA_SUCCESS || work_check_memory(&wait->work, queue->context) != CUDA_SUCCESS;
}

/* Passes a wait that has been reached, or blocks it. Says whether that took later work off the clock. */
static bool decide(struct queue *queue, struct task *wait) {
    uint32_t word;
    if (has_failed(queue, wait) || work_accepts(&wait->work, word = work_read_word(&wait->work))) {
        pass(queue, wait);
        return false;
    }
    watch_word(queue, wait, word);
    mps_note_waits(!wait->is_counted);
    wait->is_counted = true;
    return tasks_block(&queue->tasks, wait);
}

static void look_at_words(struct queue *queue) {
    for (struct watch *watch = LIST_FIRST(&queue->watches), *next; watch; watch = next) {
        next = LIST_NEXT(watch, link);
        struct task *waits = watch->waits;
        if (!has_failed(queue, waits) && work_read_word(&waits->work) == watch->last_seen) continue;
        LIST_REMOVE(watch, link);
        free(watch);
        for (struct task *wait; (wait = waits);) {
            waits = wait->next_blocked;
            (void)decide(queue, wait);
        }
    }
}

static void give_up_card(struct queue *queue) {
    position end = tasks_last_end(&queue->tasks);
    uint64_t ticket = card_enter(queue->card);
    queue->client->submitted = larger(queue->client->served, end);
    card_leave(queue->card, ticket);
}

static void complete(struct queue *queue, struct task *task) {
    if (task->work.effect == STAMP_EVENT) stamp_event(queue, task);
    if (task->work.effect == MULTIPLY) task->work.goes_wrong = goes_wrong(queue, task);
    if (task->work.effect == FREE) finish_ordered_free(task->work.target);
    bool is_visible = work_is_visible(&task->work);
    if (queue->fault == CUDA_SUCCESS) queue->fault = work_check_memory(&task->work, queue->context);
    if (is_visible) apply_unlocked(queue, &task->work);
    finish(queue, task);
    if (is_visible) look_at_words(queue);
}

static void retire(struct queue *queue, enum effort effort) {
    if (queue->is_applying || TAILQ_EMPTY(&queue->tasks.all)) return;
    /* Failed work retires too, without its effects. */
    (void)queue_fault(queue);
    if (effort > BOOKKEEPING) look_at_words(queue);
    position served = read_served(queue);
    bool has_less_work = false;
    for (struct task *first; (first = tasks_first(&queue->tasks)) && first->end <= served;) {
        if (effort_needed(&first->work) > effort) break;
        if (first->work.effect == WAIT) {
            has_less_work |= decide(queue, first);
            continue;
        }
        if (has_less_work && first->work.effect == CALL_HOST) give_up_card(queue);
        complete(queue, first);
    }
    if (has_less_work) give_up_card(queue);
}

/* Sleeps until `task` may have been reached, or something changes, or for `longest`. */
static void sleep_towards(struct queue *queue, const struct task *task, enum effort effort,
                          nanoseconds longest) {
    bool is_placed = task && task->is_placed;
    uint64_t ticket = card_enter(queue->card);
    nanoseconds wake = queue->card->now + longest;
    bool is_reached = is_placed && queue->client->served >= task->end;
    if (is_placed && !is_reached)
        wake = smaller(wake, timeline_earliest_arrival(queue->card, queue->client, task->end));
    publish_backlog(queue);
    card_leave(queue->card, ticket);

    /* Reached but not retired: only another thread's effect is worth sleeping for, and it will say so. */
    const struct task *first = tasks_first(&queue->tasks);
    bool is_left_to_another = queue->is_applying || (first && effort_needed(&first->work) > effort);
    if (is_reached && !is_left_to_another) return;

    struct timespec deadline = as_timespec(wake);
    int error = pthread_cond_timedwait(&queue->changed, &driver_lock, &deadline);
    if (error != 0 && error != ETIMEDOUT) crash("pthread_cond_timedwait failed");
}

static void *tend_queue(void *argument) {
    struct queue *queue = argument;
    MUST(pthread_mutex_lock(&driver_lock));
    while (queue->client && pthread_equal(queue->thread, pthread_self())) {
        retire(queue, EVERYTHING);
        queue->thread_is_idle = TAILQ_EMPTY(&queue->tasks.all);
        if (queue->thread_is_idle)
            MUST(pthread_cond_wait(&queue->changed, &driver_lock));
        else
            sleep_towards(queue, tasks_first_visible(&queue->tasks), EVERYTHING,
                          LIST_EMPTY(&queue->watches) ? TIDYING_INTERVAL : WATCHING_INTERVAL);
    }
    MUST(pthread_mutex_unlock(&driver_lock));
    return NULL;
}

void queue_prepare(struct queue *queue, const struct context *context) {
    queue->context = queue->tasks.context = context;
    pthread_condattr_t attributes;
    MUST(pthread_condattr_init(&attributes));
    MUST(pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC));
    MUST(pthread_cond_init(&queue->changed, &attributes));
    MUST(pthread_condattr_destroy(&attributes));
    TAILQ_INIT(&queue->tasks.all);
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
    queue->fault = CUDA_SUCCESS;
    return CUDA_SUCCESS;
}

void queue_close(struct queue *queue) {
    queue->client = NULL;
    MUST(pthread_cond_broadcast(&queue->changed));
}

static struct mark add(struct queue *queue, const struct work *work, struct mark first, struct mark second) {
    struct task *task = tasks_create(&queue->tasks, work);
    if (work->effect == MULTIPLY) task->submitted_at = monotonic_time();
    if (work_is_visible(work)) process_count_effects(1);
    task_follow(task, first);
    task_follow(task, second);
    place(queue, tasks_start, task);
    if (work->effect == WAIT) mps_note_waits(task->is_counted = !task->has_known_end);
    if (queue->thread_is_idle || task == tasks_first_visible(&queue->tasks))
        MUST(pthread_cond_broadcast(&queue->changed));
    queue->thread_is_idle = false;
    return mark_of(task);
}

struct mark queue_submit(struct queue *queue, const struct work *work, struct mark after) {
    retire(queue, BOOKKEEPING);
    return add(queue, work, after, (struct mark){0});
}

struct mark queue_join(struct queue *queue, struct mark first, struct mark second) {
    if (!task_at(first) || first.number == second.number) return second;
    if (!task_at(second)) return first;
    return add(queue, &(struct work){0}, first, second);
}

CUresult queue_query(struct queue *queue, struct mark target) {
    if (task_at(target)) retire(queue, MEMORY_EFFECTS);
    TRY(queue_fault(queue));
    return task_at(target) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult queue_wait(struct queue *queue, struct mark target) {
    while (task_at(target)) {
        retire(queue, MEMORY_EFFECTS);
        if (task_at(target)) sleep_towards(queue, target.task, MEMORY_EFFECTS, TIDYING_INTERVAL);
    }
    return queue_fault(queue);
}

CUresult queue_wait_for_all(struct queue *queue) {
    /* Later work of other threads is not waited for. */
    struct task *task = TAILQ_LAST(&queue->tasks.all, task_list);
    for (uint64_t newest = task ? task->number : 0; task;) {
        (void)queue_wait(queue, mark_of(task));
        task = TAILQ_LAST(&queue->tasks.all, task_list);
        while (task && task->number > newest) task = TAILQ_PREV(task, task_list, link);
    }
    return queue_fault(queue);
}

void queue_drain(struct queue *queue) {
    /* A fault does not matter to work that is about to be thrown away. */
    while (!TAILQ_EMPTY(&queue->tasks.all)) (void)queue_wait_for_all(queue);
}
