/* Memory that the program maps by itself, as PyTorch does with expandable_segments.
 *
 * A move gives a block a new handle, so the program gets a name of ours in its place. Unmapping and releasing
 * are frees: they work on a parked block, and do not wake it. */
#include "intercept/entries.h"
#include "link/link.h"
#include "memory/allocations.h"
#include "memory/cap.h"
#include "memory/contexts.h"
#include "memory/hazards.h"
#include "memory/remap.h"
#include "memory/retries.h"

/* The body of an entry that works on the table, inside the barrier. */
#define ON_TABLE(call)                                         \
  CUresult result;                                             \
  WITH_ROOM(result, NULL, 0, (blocks_lock(), unlocked(call))); \
  return result;

static CUresult unlocked(CUresult result) {
  blocks_unlock();
  holdings_publish();
  return result;
}

/* Inside the barrier, so that no move comes between the driver's making it and our knowing of it. */
static CUresult create(struct block draft, uint64_t flags, CUmemHandle *name) {
  TRY(cuda.create(&draft.handle, draft.size, &draft.properties, flags));
  blocks_lock();
  *name = draft.name = draft.kind == BLOCK_MOVABLE ? blocks_new_name() : draft.handle;
  if (blocks_add(&draft)) return unlocked(CUDA_SUCCESS);
  *name = draft.handle;
  cap_refund(draft.device, draft.charged);
  return unlocked(CUDA_SUCCESS);
}

ENTRY(cuMemCreate, cuMemCreate, 10020, false,
      (CUmemHandle * name, size_t size, const struct properties *properties, uint64_t flags),
      bool is_ours = name && properties && properties->location.type == LOCATION_DEVICE && cuda.can_remap;
      struct device *device = is_ours && link_is_joined() ? holdings_use_device(properties->location.id) : NULL;
      if (!device) return real(name, size, properties, flags);
      CUcontext context;
      (void)allocations_device(&context); /* So that there is a context to measure and to copy in. */
      /* One with a special usage goes to calls that need the driver's own handle. */
      bool may_move = allocations_may_move() && !properties->usage && !flags;
      struct block draft = {.kind = may_move ? BLOCK_MOVABLE : BLOCK_FIXED, .device = device, .size = size,
                            .charged = size, .properties = *properties, .is_backed = true, .references = 1};
      CUresult result;
      if (!allocations_charge(device, size)) return CUDA_ERROR_OUT_OF_MEMORY;
      WITH_ROOM_FOR(result, create(draft, flags, name), .device = device, .size = size, .is_movable = may_move,
                    .is_part = true);
      if (result != CUDA_SUCCESS) cap_refund(device, size);
      return result;)

static CUresult release(CUresult (*real)(CUmemHandle), CUmemHandle name) {
  struct block *block = blocks_find_handle(name);
  if (!block) return real(name);
  if (block->references == 0) return CUDA_ERROR_INVALID_VALUE;
  block->references--;
  remap_drop_if_unused(block);
  return CUDA_SUCCESS;
}

ENTRY(cuMemRelease, cuMemRelease, 10020, false, (CUmemHandle name),
      blocks_lock();
      return unlocked(release(real, name));)

static CUresult map(struct mapping draft, uint64_t flags) {
  TRY(cuda.map(draft.address, draft.size, draft.offset, draft.block->handle, flags));
  if (blocks_add_mapping(&draft)) return CUDA_SUCCESS;
  (void)cuda.unmap(draft.address, draft.size); /* It has just been mapped. */
  return CUDA_ERROR_OUT_OF_MEMORY;
}

ENTRY(cuMemMap, cuMemMap, 10020, false,
      (CUdeviceptr address, size_t size, size_t offset, CUmemHandle name, uint64_t flags),
      struct mapping draft = {.address = address, .size = size, .offset = offset, .is_mapped = true};
      retries_note_success();
      ON_TABLE((draft.block = blocks_find_handle(name)) ? map(draft, flags) : real(address, size, offset, name, flags)))

static bool cuts_a_mapping(CUdeviceptr address, size_t size) {
  const struct mapping *first = blocks_find_mapping(address, 1), *last = blocks_find_mapping(address + size - 1, 1);
  return (first && first->address != address) || (last && last->address + last->size != address + size);
}

static CUresult unmap(CUresult (*real)(CUdeviceptr, size_t), CUdeviceptr address, size_t size) {
  if (!blocks_find_mapping(address, size)) return real(address, size);
  if (cuts_a_mapping(address, size)) return CUDA_ERROR_INVALID_VALUE;
  for (CUdeviceptr end = address + size; address < end;) {
    struct mapping *mapping = blocks_first_mapping(address, end - address);
    CUdeviceptr ours = mapping ? mapping->address : end;
    if (ours > address) TRY(real(address, ours - address));
    address = mapping ? ours + mapping->size : end;
    if (mapping) TRY(mapping->is_remapped ? CUDA_ERROR_INVALID_VALUE : remap_drop(mapping));
  }
  return CUDA_SUCCESS;
}

ENTRY(cuMemUnmap, cuMemUnmap, 10020, false, (CUdeviceptr address, size_t size),
      blocks_lock();
      return unlocked(unmap(real, address, size));)

/* The driver refuses while anything is mapped there, but cannot see a parked block, which could then never wake. */
ENTRY(cuMemAddressFree, cuMemAddressFree, 10020, false, (CUdeviceptr address, size_t size),
      blocks_lock();
      return unlocked(blocks_find_mapping(address, size) ? CUDA_ERROR_INVALID_VALUE : real(address, size));)

static void note_access(struct mapping *mapping, const struct access *access) {
  if (access->location.type != LOCATION_DEVICE || (unsigned)access->location.id >= MAX_DEVICES) {
    blocks_fix_in_place(mapping->block);
    return;
  }
  uint32_t user = bit((unsigned)access->location.id);
  mapping->readers = access->flags ? mapping->readers | user : mapping->readers & ~user;
  mapping->writers = access->flags == ACCESS_READ_WRITE ? mapping->writers | user : mapping->writers & ~user;
}

static CUresult note_accesses(CUresult result, CUdeviceptr address, size_t size, const struct access *accesses,
                              size_t count) {
  struct mapping *mapping;
  blocks_lock();
  bool is_partial = cuts_a_mapping(address, size);
  for (CUdeviceptr end = address + size; !result && (mapping = blocks_first_mapping(address, less_by(end, address)));) {
    for (size_t index = 0; index < count; index++) note_access(mapping, &accesses[index]);
    if (is_partial) blocks_fix_in_place(mapping->block);
    blocks_recount(mapping->block);
    address = mapping->address + mapping->size;
  }
  return unlocked(result);
}

/* The driver may wait for running work, so the table is locked only afterwards. */
ENTRY(cuMemSetAccess, cuMemSetAccess, 10020, false,
      (CUdeviceptr address, size_t size, const struct access *accesses, size_t count),
      CUresult result;
      WITH_ROOM(result, NULL, 0, note_accesses(real(address, size, accesses, count), address, size, accesses, count));
      return result;)

static CUresult retain(CUresult (*real)(CUmemHandle *, CUdeviceptr), CUmemHandle *name, CUdeviceptr address) {
  struct mapping *mapping = name ? blocks_find_mapping(address, 1) : NULL;
  if (!mapping) return real(name, address);
  /* As for the plain allocation that the program takes it for. */
  if (mapping->is_remapped) return CUDA_ERROR_INVALID_VALUE;
  mapping->block->references++;
  *name = mapping->block->name;
  return CUDA_SUCCESS;
}

ENTRY(cuMemRetainAllocationHandle, cuMemRetainAllocationHandle, 11000, false, (CUmemHandle * name, CUdeviceptr address),
      ON_TABLE(retain(real, name, address)))

static CUmemHandle handle_for(CUmemHandle name) {
  const struct block *block = blocks_find_handle(name);
  return block ? block->handle : name;
}

ENTRY(cuMemGetAllocationPropertiesFromHandle, cuMemGetAllocationPropertiesFromHandle, 10020, false,
      (struct properties * properties, CUmemHandle name), ON_TABLE(real(properties, handle_for(name))))

/* For good: nothing tells when the other side has let go. */
static CUmemHandle shared_handle_for(CUmemHandle name) {
  struct block *block = blocks_find_handle(name);
  if (!block) return name;
  blocks_fix_in_place(block);
  return block->handle;
}

#define SHARING(call)     \
  hazards_note_sharing(); \
  ON_TABLE(call)

ENTRY(cuMemExportToShareableHandle, cuMemExportToShareableHandle, 10020, false,
      (void *shareable, CUmemHandle name, int type, uint64_t flags),
      SHARING(real(shareable, shared_handle_for(name), type, flags)))

ENTRY(cuMulticastBindMem, cuMulticastBindMem, 12010, false,
      (CUmemHandle group, size_t at, CUmemHandle name, size_t offset, size_t size, uint64_t flags),
      SHARING(real(group, at, shared_handle_for(name), offset, size, flags)))

ENTRY(cuMulticastBindMem_v2, cuMulticastBindMem, 13010, false,
      (CUmemHandle group, CUdevice device, size_t at, CUmemHandle name, size_t offset, size_t size, uint64_t flags),
      SHARING(real(group, device, at, shared_handle_for(name), offset, size, flags)))

ENTRY(cuLogicalEndpointBindMem, cuLogicalEndpointBindMem, 13030, false,
      (uint32_t endpoint, CUdevice device, uint64_t at, CUmemHandle name, uint64_t offset, uint64_t size,
       uint64_t flags),
      SHARING(real(endpoint, device, at, shared_handle_for(name), offset, size, flags)))
