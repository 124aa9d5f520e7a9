/* Pinning the whole copy would take far longer than filling it, and one thread cannot fill pageable memory as
 * fast as the bus delivers. So several threads each work through two small pinned buffers in turn. */
#include "memory/transfer.h"

#include <sched.h>
#include <string.h>

#include "base/system.h"
#include "memory/barrier.h"
#include "memory/blocks.h"

#define PIECE_BYTES (2 * MEBIBYTE)
#define BYTES_WORTH_A_THREAD (64 * MEBIBYTE)
enum { MOST_THREADS = 8, BUFFERS = 2, NON_BLOCKING = 1 };

struct transfer {
  const struct device *device;
  CUcontext context;
  enum direction direction;
  bool (*goes_on)(uint64_t);
  _Atomic CUresult result;
  pthread_mutex_t lock; /* Guards the rest. */
  const struct block *block;
  size_t offset;
  uint64_t handed_out;
};

struct piece {
  char *host;
  CUdeviceptr address;
  size_t size;
};

struct buffer {
  CUstream stream; /* Failing a stream of its own, the default one: nothing else is running. */
  char *pinned;    /* Failing that, the driver copies to and from the pageable memory, slowly. */
  struct piece under_way;
};

static bool is_to_be_copied(const struct block *block, const struct device *device) {
  return block->device == device && block->copy;
}

static void note(struct transfer *transfer, CUresult result) {
  CUresult none = CUDA_SUCCESS;
  (void)atomic_compare_exchange_strong(&transfer->result, &none, result);
}

/* An empty one when all are taken, or the transfer has failed. */
static struct piece next_piece(struct transfer *transfer) {
  struct piece piece = {0};
  pthread_mutex_lock(&transfer->lock);
  const struct block *block = transfer->block;
  for (; block && (!is_to_be_copied(block, transfer->device) || transfer->offset == block->size); transfer->offset = 0)
    block = block->next;
  transfer->block = block;
  if (block && !transfer->goes_on(transfer->handed_out)) note(transfer, CUDA_ERROR_NOT_READY);
  if (block && transfer->result == CUDA_SUCCESS) {
    piece = (struct piece){(char *)block->copy + transfer->offset, blocks_window(block)->address + transfer->offset,
                           smaller(PIECE_BYTES, block->size - transfer->offset)};
    transfer->offset += piece.size;
    transfer->handed_out += piece.size;
  }
  pthread_mutex_unlock(&transfer->lock);
  return piece;
}

static bool is_all_zeros(const char *bytes, size_t size) { return !*bytes && memcmp(bytes, bytes + 1, size - 1) == 0; }

static CUresult finish(struct buffer *buffer, enum direction direction) {
  struct piece piece = buffer->under_way;
  buffer->under_way.size = 0;
  if (piece.size == 0) return CUDA_SUCCESS;
  TRY(cuda.stream_wait(buffer->stream));
  /* The copy is fresh, so zeros cost the host nothing if they are left unwritten. */
  if (direction == TO_HOST && buffer->pinned && !is_all_zeros(buffer->pinned, piece.size))
    memcpy(piece.host, buffer->pinned, piece.size);
  return CUDA_SUCCESS;
}

static CUresult begin(struct buffer *buffer, enum direction direction, struct piece piece) {
  char *near = buffer->pinned ? buffer->pinned : piece.host;
  buffer->under_way = piece;
  if (direction == TO_HOST) return cuda.copy_out(near, piece.address, piece.size, buffer->stream);
  if (buffer->pinned) memcpy(near, piece.host, piece.size);
  return cuda.copy_in(piece.address, near, piece.size, buffer->stream);
}

static void *copy_pieces(void *data) {
  struct transfer *transfer = data;
  struct buffer buffers[BUFFERS] = {0};
  void *pinned = NULL;
  barrier_exempt_thread();
  if (!driver_borrow(transfer->context)) {
    note(transfer, CUDA_ERROR_NOT_READY);
    return NULL;
  }
  if (cuda.pin(&pinned, BUFFERS * PIECE_BYTES, 0) != CUDA_SUCCESS) pinned = NULL;
  for (unsigned index = 0; index < BUFFERS; index++) {
    if (pinned) buffers[index].pinned = (char *)pinned + index * PIECE_BYTES;
    if (cuda.stream_create(&buffers[index].stream, NON_BLOCKING) != CUDA_SUCCESS) buffers[index].stream = NULL;
  }
  struct piece piece;
  for (unsigned turn = 0; (piece = next_piece(transfer)).size; turn++) {
    note(transfer, finish(&buffers[turn % BUFFERS], transfer->direction));
    note(transfer, begin(&buffers[turn % BUFFERS], transfer->direction, piece));
  }
  /* If letting go fails, the copies are good all the same. */
  for (struct buffer *buffer = buffers; buffer < buffers + BUFFERS; buffer++) {
    note(transfer, finish(buffer, transfer->direction));
    if (buffer->stream) (void)cuda.stream_destroy(buffer->stream);
  }
  if (pinned) (void)cuda.unpin(pinned);
  driver_return();
  return NULL;
}

static unsigned threads_for(uint64_t bytes) {
  cpu_set_t allowed;
  uint64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (uint64_t)CPU_COUNT(&allowed) : MOST_THREADS;
  return (unsigned)smaller(smaller(cores, MOST_THREADS), 1 + bytes / BYTES_WORTH_A_THREAD);
}

CUresult transfer_blocks(const struct device *device, CUcontext context, enum direction direction,
                     bool (*goes_on)(uint64_t)) {
  struct transfer transfer = {.device = device, .context = context, .direction = direction, .goes_on = goes_on,
                              .lock = PTHREAD_MUTEX_INITIALIZER, .block = blocks_first()};
  pthread_t others[MOST_THREADS];
  unsigned started = 0, wanted = threads_for(device->parked) - 1;
  /* They inherit this thread's blocked signals. */
  while (started < wanted && pthread_create(&others[started], NULL, copy_pieces, &transfer) == 0) started++;
  (void)copy_pieces(&transfer);
  while (started > 0) (void)pthread_join(others[--started], NULL);
  return transfer.result;
}
