/* This process's entry among the machine's processes. */
#pragma once

#include "cuda/driver/results.h"
#include "process_table.h"

/* Once, as CUDA is initialised. The rest need it to have succeeded. */
CUresult process_begin(bool is_mps_client);

/* Blocks while the process is locked, whatever signals arrive. */
void process_begin_call(void);
void process_end_call(void);
/* As the real driver does in some calls. */
void process_crash_if_checkpointed(void);

void process_count_effects(int change);
void process_count_unsavable(int change);

/* NULL unless that process lives and has initialised CUDA. */
struct process_entry *process_find(pid_t pid);
void process_set_state(struct process_entry *process, enum process_state state);
