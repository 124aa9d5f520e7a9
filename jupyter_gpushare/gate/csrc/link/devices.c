#include "link/devices.h"

#include "base/system.h"
#include "link/link.h"

static uint8_t uuids[MAX_DEVICES][UUID_BYTES];
static _Atomic unsigned count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void write_report(void) {
  for (unsigned index = 0; index < count; index++) memcpy(report->devices[index].uuid, uuids[index], UUID_BYTES);
  report->device_count = count;
}

bool devices_index_of(const uint8_t uuid[UUID_BYTES], unsigned *found) {
  pthread_mutex_lock(&lock);
  unsigned index = 0;
  while (index < count && memcmp(uuids[index], uuid, UUID_BYTES) != 0) index++;
  if (index == count && index < MAX_DEVICES) {
    memcpy(uuids[count++], uuid, UUID_BYTES);
    write_report();
    link_ring();
  }
  pthread_mutex_unlock(&lock);
  *found = index;
  return index < MAX_DEVICES;
}

unsigned devices_count(void) { return count; }

void devices_publish(void) {
  pthread_mutex_lock(&lock);
  write_report();
  pthread_mutex_unlock(&lock);
}

void devices_after_fork(void) {
  count = 0;
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}
