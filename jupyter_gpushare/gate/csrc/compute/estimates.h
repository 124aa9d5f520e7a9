/* How long each kind of call takes on the GPU, learned by timing some of them. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct estimate {
  bool known, wants_timing;
  uint64_t ns;
};

/* Keys are well mixed and never 0. */
struct estimate estimates_look_up(uint64_t key);
void estimates_learn(uint64_t key, uint64_t ns);
