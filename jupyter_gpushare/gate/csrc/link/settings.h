/* What a process inherits in order to be scheduled. Python writes it into the environment. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct settings {
  _Atomic unsigned holders;
  const char *socket_path, *ticket, *start_command;
  const char *terminate_command; /* Only an MPS client has one. */
  /* Of the two caps, at most one is not 0. The key tells kernels apart in the ledgers. */
  unsigned long long kernel_key, cap_bytes, cap_millionths;
  const char *ledger_folder;
  bool remaps;
  char *environment[]; /* A copy, since the gate's threads must not read the live one. */
};

/* NULL if the environment has none. The other functions take NULL too. */
struct settings *settings_from_environment(void);
struct settings *settings_share(struct settings *settings);
void settings_drop(struct settings *settings);

/* True if the shell command has ended well by the deadline. */
bool settings_run(const struct settings *settings, const char *command, uint64_t deadline);
/* Runs the start command to its end, unless another process is doing so. */
void settings_start_broker(const struct settings *settings);
