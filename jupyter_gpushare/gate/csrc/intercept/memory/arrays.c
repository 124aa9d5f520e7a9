/* CUDA arrays. Their layout is the driver's secret, so they are charged by the size of their elements. */
#include "intercept/entries.h"
#include "memory/allocations.h"

enum { SPARSE = 0x40, DEFERRED_MAPPING = 0x80 };
enum { UNSIGNED_16 = 0x02, UNSIGNED_32 = 0x03, SIGNED_16 = 0x09, SIGNED_32 = 0x0a, HALF = 0x10, FLOAT = 0x20 };

struct flat_shape {
  size_t width, height;
  int format;
  unsigned channels;
};

struct shape {
  size_t width, height, depth;
  int format;
  unsigned channels, flags;
};

static uint64_t channel_bytes(int format) {
  if (format == UNSIGNED_32 || format == SIGNED_32 || format == FLOAT) return 4;
  return format == UNSIGNED_16 || format == SIGNED_16 || format == HALF ? 2 : 1;
}

/* One that is mapped later gets its memory from cuMemCreate, which charges for it. */
static uint64_t size_of(const struct shape *shape) {
  if (!shape || (shape->flags & (SPARSE | DEFERRED_MAPPING))) return 0;
  uint64_t elements = shape->width * larger(shape->height, 1) * larger(shape->depth, 1);
  return elements * shape->channels * channel_bytes(shape->format);
}

#define ARRAY_ALLOCATION(bytes, arguments)                            \
  CUcontext context = NULL;                                           \
  uint64_t size = bytes;                                              \
  struct device *device = size ? allocations_device(&context) : NULL; \
  PLAIN_ALLOCATION(device, context, size, (uintptr_t)*array, real arguments)

ENTRY(cuArrayCreate_v2, cuArrayCreate, 3020, false, (CUarray * array, const struct flat_shape *flat),
      if (!flat) return real(array, flat);
      struct shape shape = {flat->width, flat->height, 0, flat->format, flat->channels, 0};
      ARRAY_ALLOCATION(size_of(&shape), (array, flat)))

ENTRY(cuArray3DCreate_v2, cuArray3DCreate, 3020, false, (CUarray * array, const struct shape *shape),
      ARRAY_ALLOCATION(size_of(shape), (array, shape)))

/* In two dimensions, the smaller levels come to a third more. */
ENTRY(cuMipmappedArrayCreate, cuMipmappedArrayCreate, 5000, false,
      (CUarray * array, const struct shape *shape, unsigned levels),
      ARRAY_ALLOCATION(size_of(shape) + (levels > 1 ? size_of(shape) / 3 : 0), (array, shape, levels)))

#define DESTROY_ARRAY(symbol, since)                   \
  ENTRY(symbol, symbol, since, false, (CUarray array), \
        CUresult result;                               \
        return allocations_free((uintptr_t)array, &result) ? result : real(array);)

DESTROY_ARRAY(cuArrayDestroy, 2000)
DESTROY_ARRAY(cuMipmappedArrayDestroy, 5000)
