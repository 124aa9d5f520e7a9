/* Memory that is named by its address to another device. */
#include "intercept/memory/sharing.h"

#include "intercept/entries.h"
#include "memory/allocations.h"
#include "memory/refusals.h"

/* Whoever has been given these addresses would not follow a move. True if any is a remapped allocation's. */
static bool fix_in_place(CUdeviceptr address, size_t size, bool is_shared) {
  bool is_remapped = false;
  struct mapping *mapping;
  blocks_lock();
  for (CUdeviceptr end = address + size; (mapping = blocks_first_mapping(address, less_by(end, address)));) {
    is_remapped |= mapping->is_remapped;
    if (is_shared) blocks_fix_in_place(mapping->block);
    address = mapping->address + mapping->size;
  }
  blocks_unlock();
  return is_remapped;
}

void sharing_fix_in_place(CUdeviceptr address) { (void)fix_in_place(address, 1, true); }

static CUresult shared(CUresult result, CUdeviceptr address, size_t size, bool even_if_refused) {
  bool is_shared = result == CUDA_SUCCESS || even_if_refused;
  bool is_remapped = fix_in_place(address, size, is_shared);
  if (is_shared) holdings_note_hazards(HAZARD_SHARING);
  if (result != CUDA_SUCCESS && is_remapped) refusals_note(REFUSAL_SHARING);
  return result;
}

#define SHARING_ENTRY(name, version, since, size, even_if_refused, parameters, arguments)   \
  ENTRY(name##version, name, since, false, parameters,                                      \
        CUresult result;                                                                    \
        WITH_ROOM(result, NULL, 0, shared(real arguments, address, size, even_if_refused)); \
        return result;)

/* Its one attribute is set by those who are about to give the memory to a network card or a disk. The driver
 * refuses it for mapped memory, and UCX goes ahead regardless. */
SHARING_ENTRY(cuPointerSetAttribute, , 6000, 1, true, (const void *value, int attribute, CUdeviceptr address),
              (value, attribute, address))
SHARING_ENTRY(cuMemGetHandleForAddressRange, , 11070, size, false,
              (void *handle, CUdeviceptr address, size_t size, int type, uint64_t flags),
              (handle, address, size, type, flags))
SHARING_ENTRY(cuMulticastBindAddr, , 12010, size, false,
              (CUmemHandle group, size_t at, CUdeviceptr address, size_t size, uint64_t flags),
              (group, at, address, size, flags))
SHARING_ENTRY(cuMulticastBindAddr, _v2, 13010, size, false,
              (CUmemHandle group, CUdevice device, size_t at, CUdeviceptr address, size_t size, uint64_t flags),
              (group, device, at, address, size, flags))
SHARING_ENTRY(cuLogicalEndpointBindAddr, , 13030, size, false,
              (uint32_t endpoint, CUdevice device, uint64_t at, CUdeviceptr address, uint64_t size, uint64_t flags),
              (endpoint, device, at, address, size, flags))
