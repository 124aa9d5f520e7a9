/* Defines entry points, so that each is both exported and known to cuGetProcAddress. */
#pragma once

#include "base.h"
#include "cuda/driver/failures.h"

struct entry {
    const char *symbol;
    int since; /* the first CUDA version in which the plain name means this symbol */
    void *function;
    struct entry *next;
};

void entry_offer(struct entry *entry);

/* Stands in for a function's head: the body follows. */
#define ENTRY(symbol, since, parameters)                            \
    EXPORT CUresult symbol parameters;                              \
    __attribute__((constructor)) static void offer_##symbol(void) { \
        static struct entry entry = {#symbol, since, symbol, NULL}; \
        entry_offer(&entry);                                        \
    }                                                               \
    CUresult symbol parameters

/* An entry and its per-thread twin. They differ only in the `default_stream` that `call` sees. */
#define STREAM_ENTRY(symbol, suffix, since, parameters, call) \
    ENTRY(symbol, since, parameters) {                        \
        const handle default_stream = LEGACY_STREAM;          \
        TRY(staged_failure(__func__));                        \
        return call;                                          \
    }                                                         \
    ENTRY(symbol##suffix, since, parameters) {                \
        const handle default_stream = PER_THREAD_STREAM;      \
        TRY(staged_failure(__func__));                        \
        return call;                                          \
    }

#define OR_DEFAULT(stream) ((stream) ? (stream) : default_stream)
