/* Questions about an address. To the driver a remapped allocation has no context and a rounded size, and libraries
 * that make a pointer's context current would be left with none. */
#include "intercept/entries.h"
#include "intercept/memory/sharing.h"
#include "memory/barrier.h"
#include "memory/blocks.h"
#include "memory/exports.h"
#include "memory/hazards.h"

/* True if it has answered. Triton asks about every argument of a launch, so other attributes take no lock. */
static bool answer_as_plain(void *answer, int attribute, CUdeviceptr address) {
  bool is_about_ipc = attribute == POINTER_SUITS_LEGACY_IPC;
  if (!answer || !(is_about_ipc || attribute == POINTER_CONTEXT || attribute == POINTER_RANGE_SIZE)) return false;
  /* NCCL takes what does not suit legacy IPC for mapped memory, and fails if it then gets no handle for it. */
  bool is_for_nccl = is_about_ipc && hazards_note_if_nccl_calls();
  blocks_lock();
  const struct mapping *mapping = blocks_find_remapped(address);
  if (mapping && attribute == POINTER_CONTEXT) *(CUcontext *)answer = mapping->block->context;
  else if (mapping && attribute == POINTER_RANGE_SIZE) *(size_t *)answer = mapping->block->asked;
  else if (mapping) *(int *)answer = is_for_nccl || exports_can_share(mapping->block);
  blocks_unlock();
  return mapping != NULL;
}

ENTRY(cuPointerGetAttribute, cuPointerGetAttribute, 4000, false, (void *answer, int attribute, CUdeviceptr address),
      TRY(barrier_enter());
      CUresult result = answer_as_plain(answer, attribute, address) ? CUDA_SUCCESS : real(answer, attribute, address);
      barrier_leave();
      return result;)

ENTRY(cuPointerGetAttributes, cuPointerGetAttributes, 7000, false,
      (unsigned count, int *attributes, void **answers, CUdeviceptr address),
      TRY(barrier_enter());
      CUresult result = real(count, attributes, answers, address);
      for (unsigned index = 0; result == CUDA_SUCCESS && index < count; index++)
        (void)answer_as_plain(answers[index], attributes[index], address);
      barrier_leave();
      return result;)

ENTRY(cuMemGetAddressRange_v2, cuMemGetAddressRange, 3020, false,
      (CUdeviceptr * start, size_t *size, CUdeviceptr address),
      TRY(barrier_enter());
      CUresult result = real(start, size, address);
      if (result == CUDA_SUCCESS) (void)answer_as_plain(size, POINTER_RANGE_SIZE, address);
      /* NCCL asks before it registers a buffer with a network card, which may take no call that the gate sees. */
      if (result == CUDA_SUCCESS && hazards_note_if_nccl_calls()) sharing_fix_in_place(address);
      barrier_leave();
      return result;)
