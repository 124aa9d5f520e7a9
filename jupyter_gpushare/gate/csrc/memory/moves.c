#include "memory/moves.h"

#include <stdlib.h>

#include "base/host_ram.h"
#include "base/system.h"
#include "link/link.h"
#include "memory/barrier.h"
#include "memory/contexts.h"
#include "memory/host_copies.h"
#include "memory/pools.h"
#include "memory/remap.h"
#include "memory/stacks.h"
#include "memory/transfer.h"

/* Others take host RAM too, so the room is read again as the copy grows. */
#define BYTES_BETWEEN_LOOKS (128 * MEBIBYTE)

/* All of this is the parker's own. */
static bool (*park_is_wanted)(void);
static uint64_t looked_at;
static bool host_is_full;

static void retire_copy(struct block *block) {
  if (block->is_parked) host_copies_retire(block->copy);
  block->is_parked = block->is_leaving = false;
  blocks_recount(block);
}

static bool park_goes_on(uint64_t copied) {
  if (copied < looked_at || copied - looked_at >= BYTES_BETWEEN_LOOKS) {
    looked_at = copied;
    host_is_full |= host_ram_room() < orders->host_headroom;
  }
  return !host_is_full && park_is_wanted();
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
  transfer_forget(context);
  (void)cuda.release_primary(device->ordinal); /* It has just been retained. */
  return result;
}

static CUresult transfer_all(enum direction direction) {
  uint32_t ordinals = 0;
  for (const struct block *block = blocks_first(); block; block = block->next)
    if (direction == TO_HOST ? block->is_leaving : block->is_parked) ordinals |= bit(block->device->ordinal);
  for (CUdevice ordinal = 0; ordinal < MAX_DEVICES; ordinal++)
    if (ordinals & bit(ordinal)) TRY(transfer_on(holdings_device(ordinal), direction));
  return CUDA_SUCCESS;
}

/* A block that the driver will not let go stays, and is counted as resident. Its copy is good all the same. */
static void let_go(struct block *block) {
  CUcontext context = contexts_any_on(block->device);
  bool is_pushed = context && driver.push_context(context) == CUDA_SUCCESS;
  (void)remap_out(block);
  if (is_pushed) (void)driver.pop_context(&context); /* It has just been pushed. */
}

static int larger_first(const void *left, const void *right) {
  const struct block *a = *(struct block *const *)left, *b = *(struct block *const *)right;
  return (a->size < b->size) - (a->size > b->size);
}

/* Marks whole blocks as leaving. One that is more than is still needed is taken only if the smaller ones are not
 * enough. False if the host has no memory for the list. */
static bool choose(const struct device *device, uint64_t needed) {
  size_t count = 0;
  for (const struct block *block = blocks_first(); block; block = block->next) count++;
  struct block **movable = malloc((count + 1) * sizeof *movable);
  if (!movable) return false;
  count = 0;
  for (struct block *block = blocks_first(); block; block = block->next)
    if (block->device == device && block->counted.movable) movable[count++] = block;
  qsort(movable, count, sizeof *movable, larger_first);
  uint64_t rest = device->movable;
  for (struct block **block = movable; block < movable + count && needed; block++) {
    rest -= (*block)->size;
    (*block)->is_leaving = (*block)->size <= needed || rest < needed;
    if ((*block)->is_leaving) needed = less_by(needed, (*block)->size);
  }
  free(movable);
  return true;
}

/* Pages that were kept need no new room. */
static bool make_copies(void) {
  uint64_t fresh = 0;
  for (const struct block *block = blocks_first(); block; block = block->next)
    if (block->is_leaving && !(block->copy && block->copy->bytes)) fresh += block->size;
  if (fresh && less_by(host_ram_room(), orders->host_headroom) < fresh) return false;
  for (struct block *block = blocks_first(); block; block = block->next) {
    if (!block->is_leaving) continue;
    if (!(block->is_parked = host_copies_use(&block->copy, block->size))) return false;
    blocks_recount(block);
  }
  return true;
}

/* The stacks count first, since they need no copying. */
static enum move_outcome copy_out(const uint64_t to_free[MAX_DEVICES]) {
  bool has_any = false;
  if (!park_is_wanted()) return MOVE_BUSY;
  for (CUdevice ordinal = 0; ordinal < MAX_DEVICES; ordinal++) {
    const struct device *device = holdings_device_in_use(ordinal);
    if (!device || !to_free[ordinal]) continue;
    pools_trim(device);
    stacks_measure_all(device);
    has_any |= device->movable || device->stack;
    if (!choose(device, less_by(to_free[ordinal], device->stack))) return MOVE_HOST_FULL;
  }
  if (!has_any) return MOVE_NOTHING;
  if (!make_copies()) return MOVE_HOST_FULL;
  CUresult result = transfer_all(TO_HOST);
  if (host_is_full) return MOVE_HOST_FULL;
  return result == CUDA_SUCCESS ? MOVE_DONE : result == CUDA_ERROR_NOT_READY ? MOVE_BUSY : MOVE_FAILED;
}

/* Nothing leaves until all is copied, so a park that is called off before then needs no wake. Takes what it
 * frees off `to_free`. */
static enum move_outcome free_copied(uint64_t to_free[MAX_DEVICES], bool *stack_stayed) {
  for (CUdevice ordinal = 0; ordinal < MAX_DEVICES; ordinal++) {
    const struct device *device = holdings_device_in_use(ordinal);
    if (!device || !to_free[ordinal]) continue;
    if (!park_is_wanted()) return MOVE_BUSY;
    uint64_t before = device->shrunk;
    *stack_stayed |= !stacks_shrink(device);
    to_free[ordinal] = less_by(to_free[ordinal], device->shrunk - before);
  }
  for (struct block *block = blocks_first(); block; block = block->next) {
    if (!block->is_leaving) continue;
    if (!park_is_wanted()) return MOVE_BUSY;
    let_go(block);
    block->is_leaving = false;
    to_free[block->device->ordinal] = less_by(to_free[block->device->ordinal], block->size);
  }
  return MOVE_DONE;
}

enum move_outcome moves_out(uint64_t to_free[MAX_DEVICES], bool (*goes_on)(void)) {
  park_is_wanted = goes_on;
  looked_at = 0;
  host_is_full = false;
  blocks_lock();
  enum move_outcome outcome = MOVE_DONE;
  /* Blocks make up for a stack that the driver would not free. */
  for (bool is_short = true; is_short && outcome == MOVE_DONE;) {
    is_short = false;
    if ((outcome = copy_out(to_free)) == MOVE_DONE) outcome = free_copied(to_free, &is_short);
  }
  for (struct block *block = blocks_first(); block; block = block->next)
    if (block->is_leaving) retire_copy(block);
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
  /* First, since it waits for all work, and so would for the copies. */
  TRY(stacks_restore());
  for (struct block *block = blocks_first(); block; block = block->next)
    if (block->is_parked && !blocks_window(block)) TRY(open_window(block));
  return transfer_all(TO_DEVICE);
}

CUresult moves_in(void) {
  blocks_lock();
  CUresult result = copy_in();
  if (!barrier_has_ended()) {
    close_windows();
    if (result == CUDA_SUCCESS) stacks_note_awake();
    else stacks_undo_restore();
  }
  for (struct block *block = blocks_first(); block; block = block->next) {
    if (block->is_parked && result == CUDA_SUCCESS) retire_copy(block);
    else if (block->is_parked && !barrier_has_ended()) let_go(block);
  }
  blocks_unlock();
  return result;
}
