/* The memory that the GPU can reach. A device address is an ordinary address in this process. */
#pragma once

#include "cuda/contexts/context.h"
#include "cuda/memory/access.h"
#include "cuda/memory/shared_file.h"

#define LARGEST_REGION ((size_t)1 << 46)

enum place { PAGEABLE_HOST, PINNED_HOST, DEVICE };

enum origin {
    ALLOCATED, /* by cuMemAlloc and its like */
    MANAGED,
    MAPPED,
    POOLED,
    REGISTERED,
    IMPORTED, /* by legacy IPC */
};

struct region {
    char *start;
    size_t bytes;
    enum place place;
    enum origin origin;
    uint64_t number; /* never given twice */
    int device;
    struct context *owner; /* NULL if it outlives contexts */
    void (*dispose)(const struct region *region);
    bool is_being_freed;       /* once a stream gets there */
    bool is_of_graph;
    struct shared_file file;   /* if ALLOCATED */
    struct physical *physical; /* if MAPPED */
    struct access access;      /* if MAPPED */
    struct pool *pool;         /* if POOLED */
    uint64_t inode, openings;  /* if IMPORTED */
};

/* Pages that cost the host nothing until they are written, or NULL. */
char *map_lazily(size_t bytes);

void region_add(struct region region);
void region_remove(const struct region *region);
void region_remove_all_of(const struct context *owner);

/* NULL if there is none. These pointers last until a region is added or removed. */
struct region *region_at(const void *address);
/* The mapping that carries on where this mapping ends. No other regions join up. */
struct region *region_after(const struct region *region);
struct region *region_by_index(size_t index);

/* Fails unless an allocation that the program may free starts at this address. */
CUresult region_find_to_free(enum place place, const void *address, struct region **region);

bool region_overlaps(const void *address, size_t bytes);
bool region_covers(const void *address, size_t bytes);

/* Effects are applied without the driver's lock, so memory must not vanish under them. The first
 * and the last of these need that lock.
 */
void regions_begin_use(void);
void regions_end_use(void);
void regions_await_disuse(void);
