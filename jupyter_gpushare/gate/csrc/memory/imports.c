#include "memory/imports.h"

#include <poll.h>
#include <stdlib.h>

#include "base/interrupts.h"
#include "base/system.h"
#include "memory/allocations.h"
#include "memory/contexts.h"
#include "memory/refusals.h"
#include "memory/remap.h"

enum { REPLY_POLL_MS = 50 };

/* Guarded by the table's lock. */
static struct exporter {
  struct exporter *next;
  uint64_t name;
  int connection;
  unsigned leases;
} *exporters;
/* One opening at a time, so that each reply has one reader, and no handle is mapped twice. */
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static uint64_t leases_taken;

static struct exporter *connect_to(uint64_t name) {
  struct exporter *exporter = exporters;
  while (exporter && exporter->name != name) exporter = exporter->next;
  if (exporter) return exporter;
  if (!(exporter = malloc(sizeof *exporter))) return NULL;
  *exporter = (struct exporter){exporters, name, ipc_connect(name), 0};
  if (exporter->connection >= 0) return exporters = exporter;
  free(exporter);
  return NULL;
}

/* If the request is lost, the exporter's memory merely stays in place until the connection ends. */
static void end_lease(struct exporter *exporter, uint64_t lease) {
  (void)ipc_send_request(exporter->connection, &(struct ipc_request){.lease = lease, .is_over = true});
  if (--exporter->leases > 0) return;
  struct exporter **place = &exporters;
  while (*place != exporter) place = &(*place)->next;
  *place = exporter->next;
  (void)close(exporter->connection);
  free(exporter);
}

static void on_removal(const struct block *block) { end_lease(block->imported.from, block->imported.lease); }

/* The exporter may be parked and waiting for room, so only an interrupt ends the wait. */
static CUresult fetch(int connection, const struct ipc_request *request, struct ipc_reply *reply, int *file) {
  struct pollfd watched = {.fd = connection, .events = POLLOUT};
  for (uint64_t began = now_ns();;) {
    interrupts_watch();
    if (poll(&watched, 1, REPLY_POLL_MS) <= 0) {
      if (interrupts_end_wait(began)) return CUDA_ERROR_OUT_OF_MEMORY;
    } else if (watched.events == POLLOUT) {
      if (!ipc_send_request(connection, request)) return CUDA_ERROR_INVALID_HANDLE;
      watched.events = POLLIN;
    } else {
      if (!ipc_receive_reply(connection, reply, file)) return CUDA_ERROR_INVALID_HANDLE;
      if (reply->lease == request->lease) break;
      if (*file >= 0) (void)close(*file); /* It answers a request that was interrupted. */
    }
  }
  if (reply->result != CUDA_SUCCESS) return (CUresult)reply->result;
  return *file >= 0 ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

static bool reopen(const struct ipc_handle *handle, CUcontext context, CUdeviceptr *address) {
  for (struct block *block = blocks_first(); block; block = block->next) {
    if (!block->imported.openings || block->context != context || block->imported.from->name != handle->exporter ||
        memcmp(block->secret, handle->secret, SECRET_BYTES) != 0)
      continue;
    block->imported.openings++;
    *address = block->mappings->address;
    return true;
  }
  return false;
}

static CUresult open_anew(struct block draft, const struct ipc_handle *handle, CUdeviceptr *address) {
  struct ipc_request request = {.lease = draft.imported.lease, .handle = *handle};
  struct ipc_reply reply;
  int file;
  TRY(fetch(draft.imported.from->connection, &request, &reply, &file));
  draft.size = reply.size;
  draft.asked = reply.asked;
  memcpy(draft.secret, handle->secret, SECRET_BYTES);
  CUresult result;
  WITH_ROOM(result, NULL, 0, remap_import(draft, file, address));
  (void)close(file);
  return result;
}

static CUresult open_in_turn(struct block draft, const struct ipc_handle *handle, CUdeviceptr *address) {
  blocks_lock();
  bool is_open = reopen(handle, draft.context, address);
  struct exporter *exporter = is_open ? NULL : connect_to(handle->exporter);
  if (exporter) exporter->leases++;
  blocks_unlock();
  if (!exporter) return is_open ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  draft.imported = (struct imported){exporter, ++leases_taken, 1};
  CUresult result = open_anew(draft, handle, address);
  blocks_lock();
  if (result != CUDA_SUCCESS) end_lease(exporter, draft.imported.lease);
  blocks_unlock();
  return result;
}

CUresult imports_open(const struct ipc_handle *handle, CUdeviceptr *address) {
  struct block draft = {.kind = BLOCK_IMPORTED, .on_removal = on_removal};
  if (!cuda.can_remap || !cuda.import_file) return CUDA_ERROR_NOT_SUPPORTED;
  if (!(draft.device = contexts_current(&draft.context))) return CUDA_ERROR_INVALID_CONTEXT;
  pthread_mutex_lock(&opening);
  CUresult result = open_in_turn(draft, handle, address);
  pthread_mutex_unlock(&opening);
  if (result == CUDA_ERROR_INVALID_HANDLE) refusals_note(REFUSAL_SENDER_GONE);
  return result;
}

bool imports_close(CUdeviceptr address, CUresult *result) {
  blocks_lock();
  struct mapping *mapping = blocks_find_remapped(address);
  bool is_open = mapping && mapping->address == address && mapping->block->imported.openings;
  bool is_last = is_open && --mapping->block->imported.openings == 0;
  blocks_unlock();
  *result = CUDA_SUCCESS;
  return is_last ? allocations_free(address, result) : is_open;
}

/* Left open in a child, the connections would keep this process's leases after its death. */
void imports_after_fork(void) {
  for (; exporters; exporters = exporters->next) (void)close(exporters->connection);
  opening = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}
