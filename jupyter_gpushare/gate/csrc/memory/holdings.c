#include "memory/holdings.h"

#include <string.h>

#include "base/system.h"
#include "link/devices.h"
#include "link/link.h"

static struct {
  struct device devices[MAX_DEVICES];
  _Atomic uint32_t hazards, park_state;
  _Atomic uint64_t host_spare;
  /* Guarded by the lock. */
  struct order move_done;
  uint32_t move_outcome, serial, episode;
  struct demand demand;
} state;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

struct device *holdings_device(CUdevice ordinal) {
  if (ordinal < 0 || ordinal >= MAX_DEVICES || !driver.complete) return NULL;
  struct device *device = &state.devices[ordinal];
  if (device->is_known) return device;
  uint8_t uuid[UUID_BYTES];
  size_t total = 0;
  if (driver.device_uuid(uuid, ordinal) != CUDA_SUCCESS || !cuda.total || cuda.total(&total, ordinal) != CUDA_SUCCESS)
    return NULL;
  pthread_mutex_lock(&lock);
  if (!device->is_known) {
    memcpy(device->uuid, uuid, UUID_BYTES);
    device->ordinal = ordinal;
    device->total = total;
    device->is_known = true;
  }
  pthread_mutex_unlock(&lock);
  return device;
}

struct device *holdings_use_device(CUdevice ordinal) {
  struct device *device = holdings_device(ordinal);
  unsigned index;
  if (!device || device->is_reported) return device;
  if (!devices_index_of(device->uuid, &index)) return NULL;
  pthread_mutex_lock(&lock);
  device->index = index;
  device->is_reported = true;
  pthread_mutex_unlock(&lock);
  return device;
}

struct device *holdings_device_in_use(CUdevice ordinal) {
  return state.devices[ordinal].is_reported ? &state.devices[ordinal] : NULL;
}

void holdings_note_hazards(uint32_t hazards) {
  if ((state.hazards & hazards) == hazards) return;
  state.hazards |= hazards;
  holdings_announce();
}

uint32_t holdings_hazards(void) { return state.hazards; }

void holdings_note_park_state(enum park_state park_state) {
  state.park_state = park_state;
  holdings_announce();
}

void holdings_note_host_spare(uint64_t size) { state.host_spare = size; }

void holdings_note_move(struct order order, enum move_outcome outcome) {
  pthread_mutex_lock(&lock);
  state.move_done = order;
  state.move_outcome = outcome;
  pthread_mutex_unlock(&lock);
  holdings_announce();
}

void holdings_note_demand(uint32_t serial, uint32_t episode, struct demand demand) {
  pthread_mutex_lock(&lock);
  state.serial = serial;
  state.episode = episode;
  state.demand = demand;
  pthread_mutex_unlock(&lock);
  holdings_announce();
}

void holdings_publish(void) {
  pthread_mutex_lock(&lock);
  for (const struct device *device = state.devices; device < state.devices + MAX_DEVICES; device++) {
    if (!device->is_reported) continue;
    struct device_report *shown = &report->devices[device->index];
    shown->memory_resident = device->resident;
    shown->memory_movable = device->movable;
    shown->memory_parked = device->parked;
    shown->memory_needed = device->needed;
    shown->memory_free = device->free;
    report->managed[device->index].bytes = device->managed;
    struct device_parking *parking = &report->parking[device->index];
    parking->largest = device->largest;
    parking->stack = device->stack;
    parking->shrunk = device->shrunk;
  }
  report->host_spare = state.host_spare;
  report->park_state = state.park_state;
  report->hazards = state.hazards;
  report->move_outcome = state.move_outcome;
  report->demand_kind = state.demand.kind;
  report->demand_is_fixed = state.demand.is_fixed;
  report->demand_will_retry = state.demand.will_retry;
  report->demand_episode = state.episode;
  /* Last, and the broker reads them first: what they vouch for is then at least as new. */
  report->move_done = state.move_done.generation == link_generation() ? state.move_done.move : 0;
  report->demand = state.serial;
  report->memory_changes++;
  pthread_mutex_unlock(&lock);
}

void holdings_announce(void) {
  holdings_publish();
  link_ring();
}

void holdings_after_fork(void) {
  memset(&state, 0, sizeof state);
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}
