/* What the process holds on each device and what it waits for, and the writing of that into its report. */
#pragma once
#include "link/pages.h"
#include "memory/calls.h"

struct device {
  CUdevice ordinal;
  uint8_t uuid[UUID_BYTES];
  uint64_t total;
  _Atomic uint64_t resident, movable, parked;
  _Atomic uint64_t held;          /* Resident or parked: a block that is on its way counts once. */
  _Atomic uint64_t managed;       /* Part of the resident. */
  _Atomic uint64_t stack, shrunk; /* Its contexts' stacks: on the GPU, and freed. */
  _Atomic uint64_t largest;       /* Of the movable blocks. */
  size_t as_large;                /* How many of them have that size. */
  _Atomic uint64_t needed, free; /* Of the demand now made. */
  _Atomic bool is_known, is_reported;
  unsigned index; /* In the report. */
};

/* Every broker numbers its orders from 1, so the number alone does not tell them apart. */
struct order {
  uint32_t generation, move;
};

struct demand {
  enum demand_kind kind;
  bool is_fixed, will_retry;
};

/* NULL if the driver has no such device. */
struct device *holdings_device(CUdevice ordinal);
/* The same, but the broker now counts the process among the device's users. */
struct device *holdings_use_device(CUdevice ordinal);
/* NULL if the process has not used it. */
struct device *holdings_device_in_use(CUdevice ordinal);

/* What a wake needs there. */
static inline uint64_t holdings_away(const struct device *device) { return device->parked + device->shrunk; }

/* Unless the user asks for it. */
#define HAZARDS_THAT_PREVENT_PARKING (HAZARD_BYPASS | HAZARD_NCCL | HAZARD_SHARING)
void holdings_note_hazards(uint32_t hazards);
uint32_t holdings_hazards(void);
void holdings_note_park_state(enum park_state park_state);
void holdings_note_host_spare(uint64_t size);
void holdings_note_move(struct order order, enum move_outcome outcome);
/* A serial number of 0 withdraws it. */
void holdings_note_demand(uint32_t serial, uint32_t episode, struct demand demand);

/* Writes the report, which the broker reads at its next beat; or, if announced, at once. */
void holdings_publish(void);
void holdings_announce(void);
void holdings_after_fork(void);
