#include "memory/blocks.h"

#include <search.h>
#include <stdlib.h>

#include "base/system.h"
#include "memory/cap.h"
#include "memory/host_copies.h"

/* Neither an address nor a small number. */
#define FIRST_NAME UINT64_C(0x6770750000000000)

static struct block *first;
static void *plain_blocks, *handles, *mappings;
static uint64_t names_given;
static _Atomic unsigned waiters;
/* Recursive, for a profiler's callbacks. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

void blocks_lock(void) {
  if (pthread_mutex_trylock(&lock) == 0) return;
  waiters++;
  pthread_mutex_lock(&lock);
  waiters--;
}

bool blocks_are_wanted(void) { return waiters != 0; }

void blocks_unlock(void) { pthread_mutex_unlock(&lock); }

static int by_name(const void *left, const void *right) {
  const struct block *a = left, *b = right;
  return (a->name > b->name) - (a->name < b->name);
}

/* Ranges that overlap are equal. */
static int by_range(const void *left, const void *right) {
  const struct mapping *a = left, *b = right;
  if (a->address < b->address) return b->address - a->address >= a->size ? -1 : 0;
  return a->address - b->address >= b->size ? 1 : 0;
}

static void *found(void *node) { return node ? *(void **)node : NULL; }

static void **tree_of(const struct block *block) { return block->kind == BLOCK_PLAIN ? &plain_blocks : &handles; }

struct block *blocks_first(void) { return first; }

uint64_t blocks_new_name(void) { return FIRST_NAME + ++names_given; }

struct block *blocks_add(const struct block *draft) {
  /* Its last owner was freed by a call that the gate does not see, such as a graph's. */
  struct block *stale = draft->kind == BLOCK_PLAIN ? blocks_find_plain(draft->name) : NULL;
  if (stale) blocks_remove(stale);
  struct block *block = malloc(sizeof *block);
  if (block) *block = *draft;
  if (!block || found(tsearch(block, tree_of(block), by_name)) != block) {
    free(block);
    return NULL;
  }
  block->next = first;
  if (first) first->previous = block;
  first = block;
  blocks_recount(block);
  return block;
}

struct block *blocks_find_plain(uint64_t name) {
  return found(tfind(&(struct block){.name = name}, &plain_blocks, by_name));
}

struct block *blocks_find_handle(uint64_t name) {
  return found(tfind(&(struct block){.name = name}, &handles, by_name));
}

void blocks_remove(struct block *block) {
  (void)tdelete(block, tree_of(block), by_name);
  if (block->on_removal) block->on_removal(block);
  *(block->previous ? &block->previous->next : &first) = block->next;
  if (block->next) block->next->previous = block->previous;
  block->size = 0;
  blocks_recount(block);
  cap_refund(block->device, block->charged);
  if (block->copy) host_copies_abandon(block->copy);
  free(block);
}

struct mapping *blocks_add_mapping(const struct mapping *draft) {
  struct mapping *mapping = malloc(sizeof *mapping);
  if (mapping) *mapping = *draft;
  if (!mapping || found(tsearch(mapping, &mappings, by_range)) != mapping) {
    free(mapping);
    return NULL;
  }
  mapping->next = mapping->block->mappings;
  mapping->block->mappings = mapping;
  return mapping;
}

struct mapping *blocks_find_mapping(CUdeviceptr address, size_t size) {
  return size ? found(tfind(&(struct mapping){.address = address, .size = size}, &mappings, by_range)) : NULL;
}

struct mapping *blocks_first_mapping(CUdeviceptr address, size_t size) {
  struct mapping *lowest = blocks_find_mapping(address, size), *lower;
  while (lowest && (lower = blocks_find_mapping(address, less_by(lowest->address, address)))) lowest = lower;
  return lowest;
}

struct mapping *blocks_find_remapped(CUdeviceptr address) {
  struct mapping *mapping = blocks_find_mapping(address, 1);
  return mapping && mapping->is_remapped ? mapping : NULL;
}

bool blocks_is_remapped(const struct block *block) { return block->mappings && block->mappings->is_remapped; }

void blocks_remove_mapping(struct mapping *mapping) {
  (void)tdelete(mapping, &mappings, by_range);
  struct mapping **place = &mapping->block->mappings;
  while (*place != mapping) place = &(*place)->next;
  *place = mapping->next;
  free(mapping);
}

void blocks_fix_in_place(struct block *block) {
  if (block->kind == BLOCK_MOVABLE) block->kind = BLOCK_FIXED;
  blocks_recount(block);
}

const struct mapping *blocks_window(const struct block *block) {
  if (block->kind != BLOCK_MOVABLE || block->leases) return NULL;
  for (const struct mapping *mapping = block->mappings; mapping; mapping = mapping->next)
    if (mapping->size == block->size && (mapping->writers & bit(block->device->ordinal))) return mapping;
  return NULL;
}

static void recount(_Atomic uint64_t *total, uint64_t *counted, uint64_t size) {
  *total += size - *counted;
  *counted = size;
}

/* The table is searched only when the last of the largest has gone. */
static void recount_largest(struct device *device, uint64_t before, uint64_t now) {
  if (before == now) return;
  if (before && before == device->largest && --device->as_large == 0) {
    uint64_t largest = 0;
    for (const struct block *block = first; block; block = block->next)
      if (block->device == device) largest = larger(largest, block->counted.movable);
    for (const struct block *block = first; block; block = block->next)
      if (block->device == device && block->counted.movable == largest) device->as_large++;
    device->largest = largest;
  } else if (now >= device->largest) {
    device->as_large = now == device->largest ? device->as_large + 1 : 1;
    device->largest = now;
  }
}

void blocks_recount(struct block *block) {
  struct device *device = block->device;
  bool is_here = block->kind == BLOCK_PLAIN || (block->is_backed && block->kind != BLOCK_IMPORTED);
  uint64_t resident = is_here ? block->size : 0;
  uint64_t movable = !block->is_parked && blocks_window(block) ? resident : 0, was_movable = block->counted.movable;
  recount(&device->resident, &block->counted.resident, resident);
  recount(&device->movable, &block->counted.movable, movable);
  recount(&device->parked, &block->counted.parked, block->is_parked ? block->size : 0);
  recount(&device->held, &block->counted.held, block->is_parked ? block->size : resident);
  recount(&device->managed, &block->counted.managed, block->is_managed ? resident : 0);
  recount_largest(device, was_movable, movable);
}

void blocks_after_fork(void) {
  first = NULL;
  waiters = 0;
  plain_blocks = handles = mappings = NULL;
  lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
}
