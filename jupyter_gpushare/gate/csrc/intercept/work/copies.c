/* Every call that copies or fills memory. Host and device addresses are both 64-bit integers here. */
#include "compute/counters.h"
#include "intercept/work/submission.h"
#include "memory/calls.h"
#include "memory/peers.h"
#include "memory/strided.h"

/* About a millisecond over PCIe 5: a paced copy goes in such pieces, so that it can yield part-way. */
#define PIECE_BYTES ((size_t)64 << 20)
enum { UNKNOWN_SIZE = 0 };

static uint64_t size_class(size_t size) { return size ? (uint64_t)(64 - __builtin_clzll(size)) : 0; }

#define IN_PIECES(stream, call)                                                           \
  CUstream meant = explicit_stream(entry, stream);                                        \
  size_t piece = total > PIECE_BYTES && submission_is_paced(meant) ? PIECE_BYTES : total; \
  for (;; to += piece, from += piece, total -= piece) {                                   \
    size_t size = smaller(piece, total);                                                  \
    struct ends ends;                                                                     \
    SUBMIT(meant, size_class(size), call);                                                \
    if (submission.result != CUDA_SUCCESS) return peers_explain(submission.result);       \
    if (size == total) return CUDA_SUCCESS;                                               \
  }

#define LINEAR_COPY(name, version, since, counter, blocks, may_cross)                                 \
  STREAM_ENTRY(name##version, _ptds, name, since, (CUdeviceptr to, CUdeviceptr from, size_t total),   \
               counter;                                                                               \
               if (blocks) counters_add(&counters.waits, 1);                                          \
               IN_PIECES(NULL, may_cross && peers_route(&ends, to, from, meant)                       \
                                   ? cuda.copy_across(to, ends.to, from, ends.from, size)             \
                                   : real(to, from, size)))                                           \
  STREAM_ENTRY(name##Async##version, _ptsz, name##Async, since,                                       \
               (CUdeviceptr to, CUdeviceptr from, size_t total, CUstream stream),                     \
               counter;                                                                               \
               IN_PIECES(stream, may_cross && peers_route(&ends, to, from, meant)                     \
                                     ? cuda.copy_across_in(to, ends.to, from, ends.from, size, meant) \
                                     : real(to, from, size, stream)))

/* Only the driver knows which way the first goes. */
LINEAR_COPY(cuMemcpy, , 4000, , false, true)
LINEAR_COPY(cuMemcpyHtoD, _v2, 3020, counters_add(&counters.host_copy_bytes, total), false, false)
LINEAR_COPY(cuMemcpyDtoH, _v2, 3020, counters_add(&counters.host_copy_bytes, total), true, false)
LINEAR_COPY(cuMemcpyDtoD, _v2, 3020, counters_add(&counters.device_copy_bytes, total), false, true)

/* The body of an entry that copies or fills in one go. `call` sees the stream as `meant`. */
#define COPY(stream, size, call)                   \
  CUstream meant = explicit_stream(entry, stream); \
  SUBMIT(meant, size_class(size), call);           \
  return peers_explain(submission.result);

#define PEER_PARAMETERS CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size
#define PEER_ARGUMENTS to, to_context, from, from_context, size

STREAM_ENTRY(cuMemcpyPeer, _ptds, cuMemcpyPeer, 4000, (PEER_PARAMETERS),
             COPY(NULL, size, (peers_note_copy(to, from, meant), real(PEER_ARGUMENTS))))
STREAM_ENTRY(cuMemcpyPeerAsync, _ptsz, cuMemcpyPeerAsync, 4000, (PEER_PARAMETERS, CUstream stream),
             COPY(stream, size, (peers_note_copy(to, from, meant), real(PEER_ARGUMENTS, stream))))
STREAM_ENTRY(cuMemcpy3DPeer, _ptds, cuMemcpy3DPeer, 4000, (const struct copy_3d *copy),
             COPY(NULL, UNKNOWN_SIZE, (strided_note_copy(copy, meant), real(copy))))
STREAM_ENTRY(cuMemcpy3DPeerAsync, _ptsz, cuMemcpy3DPeerAsync, 4000, (const struct copy_3d *copy, CUstream stream),
             COPY(stream, UNKNOWN_SIZE, (strided_note_copy(copy, meant), real(copy, stream))))

#define BLOCKING_STRIDED(name, shape, route)                             \
  STREAM_ENTRY(name##_v2, _ptds, name, 3020, (const struct shape *copy), \
               struct copy_3d across;                                    \
               COPY(NULL, UNKNOWN_SIZE, route(&across, copy, meant) ? cuda.copy_3d_across(&across) : real(copy)))
#define ASYNCHRONOUS_STRIDED(name, shape, route)                                          \
  STREAM_ENTRY(name##_v2, _ptsz, name, 3020, (const struct shape *copy, CUstream stream), \
               struct copy_3d across;                                                     \
               COPY(stream, UNKNOWN_SIZE,                                                 \
                    route(&across, copy, meant) ? cuda.copy_3d_across_in(&across, meant) : real(copy, stream)))

BLOCKING_STRIDED(cuMemcpy2D, copy_2d, strided_route_2d)
BLOCKING_STRIDED(cuMemcpy2DUnaligned, copy_2d, strided_route_2d)
BLOCKING_STRIDED(cuMemcpy3D, copy_3d, strided_route_3d)
ASYNCHRONOUS_STRIDED(cuMemcpy2DAsync, copy_2d, strided_route_2d)
ASYNCHRONOUS_STRIDED(cuMemcpy3DAsync, copy_3d, strided_route_3d)

#define SPREAD(...) __VA_ARGS__
#define BLOCKING(name, version, since, size, parameters, arguments) \
  STREAM_ENTRY(name##version, _ptds, name, since, parameters, COPY(NULL, size, real arguments))
#define ASYNCHRONOUS(name, version, since, size, parameters, arguments)                               \
  STREAM_ENTRY(name##Async##version, _ptsz, name##Async, since, (SPREAD parameters, CUstream stream), \
               COPY(stream, size, real(SPREAD arguments, stream)))
#define BOTH(...) BLOCKING(__VA_ARGS__) ASYNCHRONOUS(__VA_ARGS__)

BOTH(cuMemcpyHtoA, _v2, 3020, size, (CUarray to, size_t offset, const void *from, size_t size),
     (to, offset, from, size))
BOTH(cuMemcpyAtoH, _v2, 3020, size, (void *to, CUarray from, size_t offset, size_t size), (to, from, offset, size))
BLOCKING(cuMemcpyDtoA, _v2, 3020, size, (CUarray to, size_t offset, CUdeviceptr from, size_t size),
         (to, offset, from, size))
BLOCKING(cuMemcpyAtoD, _v2, 3020, size, (CUdeviceptr to, CUarray from, size_t offset, size_t size),
         (to, from, offset, size))
BLOCKING(cuMemcpyAtoA, _v2, 3020, size, (CUarray to, size_t to_offset, CUarray from, size_t from_offset, size_t size),
         (to, to_offset, from, from_offset, size))

#define BATCH_PARAMETERS \
  void *tos, void *froms, size_t *sizes, size_t count, void *attributes, size_t *indices, size_t attribute_count
#define BATCH_ARGUMENTS tos, froms, sizes, count, attributes, indices, attribute_count
ASYNCHRONOUS(cuMemcpyBatch, , 12080, count, (BATCH_PARAMETERS, size_t *failed), (BATCH_ARGUMENTS, failed))
ASYNCHRONOUS(cuMemcpyBatch, _v2, 13000, count, (BATCH_PARAMETERS), (BATCH_ARGUMENTS))
ASYNCHRONOUS(cuMemcpy3DBatch, , 12080, count, (size_t count, void *copies, size_t *failed, uint64_t flags),
             (count, copies, failed, flags))
ASYNCHRONOUS(cuMemcpy3DBatch, _v2, 13000, count, (size_t count, void *copies, uint64_t flags), (count, copies, flags))
ASYNCHRONOUS(cuMemcpyWithAttributes, , 13020, size, (CUdeviceptr to, CUdeviceptr from, size_t size, void *attributes),
             (to, from, size, attributes))
ASYNCHRONOUS(cuMemcpy3DWithAttributes, , 13020, UNKNOWN_SIZE, (void *copy, uint64_t flags), (copy, flags))
ASYNCHRONOUS(cuFabricCpyBatch, , 13050, count, (size_t count, void *copies, uint64_t flags), (count, copies, flags))

#define FILL(name, size, parameters, arguments) \
  BLOCKING(name, _v2, 3020, size, parameters, arguments) ASYNCHRONOUS(name, , 3020, size, parameters, arguments)
/* Gives the count, as a fill's size. */
static size_t filling(size_t count, unsigned bits) {
  counters_add(&counters.device_copy_bytes, count * (bits / CHAR_BIT));
  return count;
}

#define FILLS(bits)                                                                                 \
  FILL(cuMemsetD##bits, filling(count, bits), (CUdeviceptr to, uint##bits##_t value, size_t count), \
       (to, value, count))                                                                          \
  FILL(cuMemsetD2D##bits, filling(width * height, bits),                                            \
       (CUdeviceptr to, size_t pitch, uint##bits##_t value, size_t width, size_t height),           \
       (to, pitch, value, width, height))

FILLS(8)
FILLS(16)
FILLS(32)
