/* The card's decompression engine takes plain memory, but mapped memory only if it was made for that. */
#include "intercept/work/submission.h"
#include "memory/blocks.h"
#include "memory/refusals.h"

/* CUmemDecompressParams. */
struct job {
  size_t from_bytes, to_bytes;
  CUdeviceptr written, from, to;
  int algorithm;
  uint8_t reserved[20];
};

static bool any_uses_remapped(const struct job *jobs, size_t count) {
  bool found = false;
  blocks_lock();
  for (const struct job *job = jobs; jobs && job < jobs + count && !found; job++)
    found = blocks_find_remapped(job->written) || blocks_find_remapped(job->from) || blocks_find_remapped(job->to);
  blocks_unlock();
  return found;
}

STREAM_ENTRY(cuMemBatchDecompressAsync, _ptsz, cuMemBatchDecompressAsync, 12060,
             (struct job * jobs, size_t count, unsigned flags, size_t *failed, CUstream stream),
             SUBMIT(explicit_stream(entry, stream), count, real(jobs, count, flags, failed, stream));
             if (submission.result != CUDA_SUCCESS && any_uses_remapped(jobs, count))
               refusals_note(REFUSAL_DECOMPRESSION);
             return submission.result;)
