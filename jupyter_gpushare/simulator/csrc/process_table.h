/* A process that has initialised CUDA, as the checkpoint calls of any process see it. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "base.h"

enum { MAX_PROCESSES = 1024 };

/* The first three are the driver's own numbers. Calls block in every state but RUNNING. */
enum process_state { RUNNING, LOCKED, CHECKPOINTED, BEING_LOCKED };

struct process_entry {
    _Atomic pid_t pid; /* means nothing unless the entry is claimed */
    _Atomic uint32_t state;
    _Atomic int32_t activity;  /* calls under way, and effects that are yet to be applied */
    _Atomic int32_t unsavable; /* allocations that rule a checkpoint out */
    bool is_mps_client;
    bool is_beyond_restoring; /* a restore has run out of memory */
    char control; /* claimed by the process that is changing the state */
};
