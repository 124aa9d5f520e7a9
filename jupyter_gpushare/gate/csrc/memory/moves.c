#include "memory/moves.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/host_ram.h"
#include "base/system.h"
#include "link/link.h"
#include "memory/barrier.h"
#include "memory/contexts.h"
#include "memory/pools.h"
#include "memory/remap.h"
#include "memory/transfer.h"

/* Others take host RAM too, so the room is read again as the copy grows. */
#define BYTES_BETWEEN_LOOKS (128 * MEBIBYTE)

/* All of this is the parker's own. */
static struct spent {
  struct spent *next;
  void *copy;
  size_t size;
} *spent_copies;
static bool (*called_off)(void);
static uint64_t looked_at;
static bool host_is_full;

static void retire_copy(struct block *block) {
  struct spent *spent = malloc(sizeof *spent);
  if (spent) {
    *spent = (struct spent){spent_copies, block->copy, block->size};
    spent_copies = spent;
  } else {
    (void)munmap(block->copy, block->size);
  }
  block->copy = NULL;
  blocks_recount(block);
}

static void retire_copies(void) {
  for (struct block *block = blocks_first(); block; block = block->next)
    if (block->copy) retire_copy(block);
}

void moves_discard_copies(void) {
  for (struct spent *spent; (spent = spent_copies); free(spent)) {
    spent_copies = spent->next;
    (void)munmap(spent->copy, spent->size); /* Cannot fail for a whole mapping. */
  }
}

static bool make_copy(struct block *block) {
  void *copy = mmap(NULL, block->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return false;
  /* Both are only savings: fewer page faults, and nothing for a forked data loader to keep alive. */
  (void)madvise(copy, block->size, MADV_HUGEPAGE);
  (void)madvise(copy, block->size, MADV_DONTFORK);
  block->copy = copy;
  blocks_recount(block);
  return true;
}

static bool park_goes_on(uint64_t copied) {
  if (copied < looked_at || copied - looked_at >= BYTES_BETWEEN_LOOKS) {
    looked_at = copied;
    host_is_full |= host_ram_room() < orders->host_headroom;
  }
  return !host_is_full && !barrier_has_ended() && !called_off();
}

static bool wake_goes_on(uint64_t copied) {
  (void)copied;
  return !barrier_has_ended();
}

/* Memory that the program mapped by itself outlives its contexts. */
static CUresult transfer_on(const struct device *device, enum direction direction) {
  bool (*goes_on)(uint64_t) = direction == TO_HOST ? park_goes_on : wake_goes_on;
  CUcontext context = contexts_any_on(device);
  if (context) return transfer_blocks(device, context, direction, goes_on);
  TRY(cuda.retain_primary(&context, device->ordinal));
  CUresult result = transfer_blocks(device, context, direction, goes_on);
  (void)cuda.release_primary(device->ordinal); /* It has just been retained. */
  return result;
}

static CUresult transfer_all(enum direction direction) {
  for (CUdevice ordinal = 0; ordinal < MAX_DEVICES; ordinal++) {
    const struct device *device = holdings_device_in_use(ordinal);
    if (device && device->parked) TRY(transfer_on(device, direction));
  }
  return CUDA_SUCCESS;
}

/* The driver's documents ask for no context here, but only remapping with one has been seen to work. */
static CUresult in_own_context(CUresult (*remap)(struct block *), struct block *block) {
  CUcontext context = contexts_any_on(block->device);
  bool is_pushed = context && driver.push_context(context) == CUDA_SUCCESS;
  CUresult result = remap(block);
  if (is_pushed) (void)driver.pop_context(&context); /* It has just been pushed. */
  return result;
}

/* A block that the driver will not let go stays, and is counted as resident. Its copy is good all the same. */
static void let_go_of_copied(void) {
  for (struct block *block = blocks_first(); block; block = block->next)
    if (block->copy) (void)in_own_context(remap_out, block);
}

static enum move_outcome copy_out(void) {
  uint64_t movable = 0;
  if (barrier_has_ended()) return MOVE_BUSY;
  for (CUdevice ordinal = 0; ordinal < MAX_DEVICES; ordinal++) {
    const struct device *device = holdings_device_in_use(ordinal);
    if (device) pools_trim(device);
    if (device) movable += device->movable;
  }
  if (movable == 0) return MOVE_NOTHING;
  if (less_by(host_ram_room(), orders->host_headroom) < movable) return MOVE_HOST_FULL;
  for (struct block *block = blocks_first(); block; block = block->next)
    if (blocks_window(block) && !make_copy(block)) return MOVE_HOST_FULL;
  CUresult result = transfer_all(TO_HOST);
  if (host_is_full) return MOVE_HOST_FULL;
  return result == CUDA_SUCCESS ? MOVE_DONE : result == CUDA_ERROR_NOT_READY ? MOVE_BUSY : MOVE_FAILED;
}

enum move_outcome moves_out(bool (*is_called_off)(void)) {
  called_off = is_called_off;
  looked_at = 0;
  host_is_full = false;
  blocks_lock();
  enum move_outcome outcome = copy_out();
  if (outcome == MOVE_DONE) let_go_of_copied();
  else retire_copies();
  blocks_unlock();
  return outcome;
}

/* The program may have unmapped a parked block and kept its handle. It then needs a window for this copy. */
static CUresult open_window(struct block *block) {
  uint32_t own = bit(block->device->ordinal);
  struct mapping window = {.block = block, .size = block->size, .readers = own, .writers = own, .is_temporary = true};
  TRY(cuda.reserve(&window.address, window.size, 0, 0, 0));
  if (blocks_add_mapping(&window)) return CUDA_SUCCESS;
  (void)cuda.unreserve(window.address, window.size);
  return CUDA_ERROR_OUT_OF_MEMORY;
}

static void close_windows(void) {
  for (struct block *block = blocks_first(), *next; block; block = next) {
    next = block->next;
    /* It was added last, and so comes first. If it cannot be closed, it merely stays. */
    if (block->mappings && block->mappings->is_temporary) (void)remap_drop(block->mappings);
  }
}

static CUresult copy_in(void) {
  if (barrier_has_ended()) return CUDA_ERROR_DEINITIALIZED;
  for (struct block *block = blocks_first(); block; block = block->next) {
    if (block->copy && !blocks_window(block)) TRY(open_window(block));
    if (block->copy) TRY(in_own_context(remap_in, block));
  }
  return transfer_all(TO_DEVICE);
}

CUresult moves_in(void) {
  blocks_lock();
  CUresult result = copy_in();
  if (!barrier_has_ended()) close_windows();
  if (result == CUDA_SUCCESS) retire_copies();
  else if (!barrier_has_ended()) let_go_of_copied();
  blocks_unlock();
  return result;
}

void moves_after_fork(void) { spent_copies = NULL; }
