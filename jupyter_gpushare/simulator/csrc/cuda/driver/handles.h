/* The objects that callers hold. A handle is never issued twice, so a stale one is always noticed. */
#pragma once

#include "base.h"

typedef uint64_t handle;

enum kind { CONTEXT, STREAM, EVENT, MODULE, FUNCTION, GRAPH, NODE, EXECUTABLE_GRAPH, POOL, ARRAY };

/* The first member of each of them. */
struct object {
    enum kind kind;
    handle handle;
    struct context *owner;
    void (*dispose)(void *object); /* if it holds more than its own bytes */
};

/* Zeroed, or NULL without memory. It is freed along with its owner, if it has one. */
void *object_create(enum kind kind, size_t size, struct context *owner);
void object_destroy(struct object *object);
void object_destroy_all_of(const struct context *owner);

/* Ends the handle and keeps the memory, for an object that waiting threads may still point to. */
void object_withdraw(struct object *object);

/* NULL unless the handle names a living object of this kind. */
void *object_find(enum kind kind, handle name);

/* For a caller's handle: NULL if it is 0. A stale one aborts, because the real driver would crash. */
void *object_require(enum kind kind, handle name);
