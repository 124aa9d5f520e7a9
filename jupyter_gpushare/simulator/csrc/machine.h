/* The state file, which every process on one simulated machine maps. */
#pragma once

#include "card.h"
#include "process_table.h"

#define MACHINE_VARIABLE "JUPYTER_GPUSHARE_SIMULATOR"
#define POD_VARIABLE "JUPYTER_GPUSHARE_SIMULATED_POD_GPU"
#define STATE_MAGIC "gpusim03"

enum { MAX_GPUS = 16, UUID_BYTES = 16, RELEASE_SIZE = 16, NO_GPU = -1 };

/* state_file.py writes this, and nothing changes it. */
struct description {
    char magic[sizeof STATE_MAGIC - 1];
    int64_t gpus;
    int64_t memory;
    uint8_t fastest_first[MAX_GPUS];
    uint8_t uuids[MAX_GPUS][UUID_BYTES];
    char driver_release[RELEASE_SIZE];
    int32_t cuda_version;
    int32_t capability_major, capability_minor;
    int32_t is_exclusive;
    int64_t stack; /* the part of a new context that is its threads' stacks */
};

enum corruption { NEVER, WHEN_CONTENDED, ALWAYS };

/* state_file.py may change these at any time. */
struct faults {
    _Atomic uint8_t nvml_is_broken;
    _Atomic uint8_t is_lost[MAX_GPUS];
    _Atomic uint8_t corruption[MAX_GPUS];
};

enum { MAX_FAILURES = 32, ENTRY_NAME_SIZE = 64 };

/* Calls of one entry point that are to fail. state_file.py fills these from the first on, and sets
 * `times` last.
 */
struct failure {
    _Atomic int64_t times;
    _Atomic int64_t calls;
    int64_t after;
    int32_t code;
    int32_t pid; /* 0 for any */
    char name[ENTRY_NAME_SIZE];
};

enum reading { PROCESS_MEMORY = 1, UTILISATION = 2, MEMORY_TOTALS = 4 };

/* What NVML makes of the cards. state_file.py may change this at any time. */
struct nvml_view {
    _Atomic int32_t pid_offset;
    _Atomic uint8_t hidden_readings[MAX_GPUS];
    _Atomic uint8_t is_mig[MAX_GPUS];
};

/* Here a GPU's number is NVML's, which is also the order on the PCI bus. */
struct machine {
    struct description description;
    struct faults faults;
    struct failure failures[MAX_FAILURES];
    struct nvml_view nvml_view;
    struct card cards[MAX_GPUS];
    struct process_entry processes[MAX_PROCESSES];
};

/* NULL until machine_open has succeeded. */
extern struct machine *_Atomic machine;

/* May be repeated. */
bool machine_open(void);

static inline int gpu_of(const struct card *card) { return card - machine->cards; }

/* False for the cards outside this process's pod, if it is in one. */
bool machine_shows(int gpu);

/* A slot is any part of the machine. A claim on it lasts as long as its process, however that ends.
 * A forked child does not inherit it.
 */
bool machine_claim(const void *slot);
void machine_disclaim(const void *slot);
bool machine_is_claimed(const void *slot);
