/* Legacy IPC. The driver serves plain memory, and the gate its remapped allocations. */
#include "intercept/entries.h"
#include "memory/barrier.h"
#include "memory/exports.h"
#include "memory/imports.h"
#include "memory/refusals.h"
#include "memory/room.h"

enum { LAZY_PEER_ACCESS = 1 };

static CUresult noted(CUresult result) {
  if (result == CUDA_SUCCESS) holdings_note_hazards(HAZARD_IPC);
  return result;
}

static CUresult get_handle(CUresult (*real)(struct ipc_handle *, CUdeviceptr), struct ipc_handle *handle,
                           CUdeviceptr address) {
  blocks_lock();
  const struct mapping *mapping = handle ? blocks_find_remapped(address) : NULL;
  bool is_ours = mapping && mapping->block->kind != BLOCK_IMPORTED;
  bool can_share = is_ours && exports_can_share(mapping->block);
  CUresult result = can_share ? exports_make_handle(mapping->block, handle) : CUDA_ERROR_INVALID_VALUE;
  blocks_unlock();
  if (is_ours && !can_share) refusals_note(REFUSAL_SHARING);
  return noted(is_ours ? result : real(handle, address));
}

ENTRY(cuIpcGetMemHandle, cuIpcGetMemHandle, 4010, false, (struct ipc_handle * handle, CUdeviceptr address),
      CUresult result;
      WITH_ROOM(result, NULL, 0, get_handle(real, handle, address));
      return result;)

#define OPEN_HANDLE(symbol, since)                                                                                   \
  ENTRY(symbol, cuIpcOpenMemHandle, since, false, (CUdeviceptr * address, struct ipc_handle handle, unsigned flags), \
        CUresult result;                                                                                             \
        if (handle.magic != IPC_MAGIC) WITH_ROOM(result, NULL, 0, real(address, handle, flags));                     \
        else if (!address || flags > LAZY_PEER_ACCESS) result = CUDA_ERROR_INVALID_VALUE;                            \
        else result = exports_is_own(&handle) ? CUDA_ERROR_INVALID_CONTEXT : imports_open(&handle, address);         \
        return noted(result);)

OPEN_HANDLE(cuIpcOpenMemHandle, 4010)
OPEN_HANDLE(cuIpcOpenMemHandle_v2, 11000)

ENTRY(cuIpcCloseMemHandle, cuIpcCloseMemHandle, 4010, false, (CUdeviceptr address),
      CUresult result;
      return imports_close(address, &result) ? result : real(address);)
