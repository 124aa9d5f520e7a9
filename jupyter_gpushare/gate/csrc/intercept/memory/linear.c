/* The calls that allocate and free linear memory. */
#include "intercept/entries.h"
#include "memory/allocations.h"
#include "memory/cap.h"
#include "memory/remap.h"

/* The driver packs smaller ones together, and a block of their own would waste most of its granule. */
#define SMALLEST_REMAPPED (2 * MEBIBYTE)
#define PITCH_STEP 512

/* True if `result` is final. Else it has to be a plain allocation. */
static bool try_remapped(struct device *device, CUcontext context, size_t size, CUdeviceptr *address,
                         CUresult *result) {
  if (!device || !allocations_may_move() || size < SMALLEST_REMAPPED) return false;
  *result = CUDA_ERROR_OUT_OF_MEMORY;
  struct block draft = {.device = device, .context = context, .asked = size, .charged = cap_cost(size)};
  if (!allocations_charge(device, draft.charged)) return true;
  WITH_ROOM_FOR(*result, remap_allocate(draft, address), .device = device, .size = size, .is_movable = true);
  if (*result != CUDA_SUCCESS) cap_refund(device, draft.charged);
  holdings_publish();
  return *result == CUDA_SUCCESS || *result == CUDA_ERROR_OUT_OF_MEMORY;
}

ENTRY(cuMemAlloc_v2, cuMemAlloc, 3020, false, (CUdeviceptr * address, size_t size),
      CUcontext context = NULL;
      struct device *device = address ? allocations_device(&context) : NULL;
      CUresult final;
      if (try_remapped(device, context, size, address, &final)) return final;
      PLAIN_ALLOCATION(device, context, size, *address, real(address, size)))

ENTRY(cuMemAllocPitch_v2, cuMemAllocPitch, 3020, false,
      (CUdeviceptr * address, size_t *pitch, size_t width, size_t height, unsigned element),
      CUcontext context = NULL;
      size_t row = rounded_up(width, PITCH_STEP), size;
      bool is_sound = address && pitch && row >= width && !__builtin_mul_overflow(row, height, &size) &&
                      (element == 4 || element == 8 || element == 16);
      if (!is_sound) return real(address, pitch, width, height, element);
      struct device *device = allocations_device(&context);
      CUresult final;
      *pitch = row;
      if (try_remapped(device, context, size, address, &final)) return final;
      PLAIN_ALLOCATION(device, context, size, *address, real(address, pitch, width, height, element)))

/* It can spill into host RAM, and its users do not expect a refusal, so the cap leaves it out. */
ENTRY(cuMemAllocManaged, cuMemAllocManaged, 6000, false, (CUdeviceptr * address, size_t size, unsigned flags),
      struct block draft = {.size = size, .is_managed = true};
      draft.device = allocations_device(&draft.context);
      holdings_note_hazards(HAZARD_MANAGED);
      CUresult result;
      WITH_ROOM_FOR(result, real(address, size, flags), .device = draft.device, .size = size, .is_managed = true);
      return draft.device ? allocations_settle(result, draft, result ? 0 : *address) : result;)

ENTRY(cuMemFree_v2, cuMemFree, 3020, false, (CUdeviceptr address),
      CUresult result;
      allocations_sweep();
      return allocations_free(address, &result) ? result : real(address);)
