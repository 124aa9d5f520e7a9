/* A context's unfinished work, as tasks that follow one another.
 *
 * A task is placed on the context's own clock once the ends of all those before it are known. The end of
 * a wait on memory is taken as known while its condition holds, so that a wait which passes costs nothing
 * however late the host looks at it. If it turns out not to pass, what follows it is taken off the clock.
 */
#pragma once

#include <sys/queue.h>

#include "card.h"
#include "cuda/work/work.h"

struct task {
    TAILQ_ENTRY(task) link;
    uint64_t number; /* in order of creation, or 0 once it has finished */
    struct work work;
    nanoseconds submitted_at;
    position start, end;
    size_t unknown_ends; /* among the tasks just before it */
    bool is_placed, has_known_end;
    bool is_counted; /* as a wait of no known length, for MPS */
    size_t heap_index;
    struct task **followers;
    size_t follower_count;
    struct task *next_to_visit, *next_blocked;
};

/* Names a task, and may outlive it. All zeros names none. */
struct mark {
    struct task *task;
    uint64_t number;
};

/* NULL once it has finished. */
static inline struct task *task_at(struct mark mark) {
    return mark.task && mark.task->number == mark.number ? mark.task : NULL;
}

static inline struct mark mark_of(struct task *task) { return (struct mark){task, task->number}; }

struct tasks {
    const struct context *context;
    TAILQ_HEAD(task_list, task) all; /* oldest first */
    struct heap {
        struct task **tasks;
        size_t count;
    } placed[2]; /* by whether they are visible */
};

struct task *tasks_create(struct tasks *tasks, const struct work *work);
void task_follow(struct task *task, struct mark earlier);
/* Once it has been told all that it follows. Like every call that places tasks, it takes `served`, which is how far
 * the clock has come, and says where the last of them ends. */
position tasks_start(struct tasks *tasks, struct task *task, position served);

/* The placed task that ends first, of all or of the visible ones, or NULL. */
struct task *tasks_first(const struct tasks *tasks);
struct task *tasks_first_visible(const struct tasks *tasks);
position tasks_last_end(const struct tasks *tasks);

/* Takes a wait off the clock, with all that follows it. False if nothing that follows could be on it. */
bool tasks_block(struct tasks *tasks, struct task *wait);
position tasks_unblock(struct tasks *tasks, struct task *wait, position served);
/* Its end must be known. */
void tasks_finish(struct tasks *tasks, struct task *task);
