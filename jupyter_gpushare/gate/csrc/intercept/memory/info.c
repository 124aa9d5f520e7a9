/* The free and total memory that a framework sees: within the cap, and with what idle kernels would give up. */
#include "intercept/entries.h"
#include "link/link.h"
#include "memory/allocations.h"
#include "memory/cap.h"
#include "memory/pools.h"

ENTRY(cuDeviceTotalMem_v2, cuDeviceTotalMem, 3020, false, (size_t *total, CUdevice ordinal),
      TRY(real(total, ordinal));
      const struct device *device = link_is_joined() ? holdings_device(ordinal) : NULL;
      if (device) *total = smaller(*total, cap_of(device));
      return CUDA_SUCCESS;)

ENTRY(cuMemGetInfo_v2, cuMemGetInfo, 3020, false, (size_t *available, size_t *total),
      CUcontext context;
      const struct device *device = allocations_device(&context);
      TRY(real(available, total));
      if (!device) return CUDA_SUCCESS;
      if (total) *total = smaller(*total, cap_of(device));
      /* A parked process gets the figure that it would have once awake. */
      if (available) {
        uint64_t on_card =
            less_by(smaller(*available + room_reclaimable(device), device->total), holdings_away(device));
        *available = smaller(on_card, less_by(cap_left(device), pools_spare(device)));
      }
      return CUDA_SUCCESS;)
