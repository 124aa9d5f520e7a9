#include "memory/exports.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/random.h>

#include "base/system.h"
#include "memory/barrier.h"
#include "memory/contexts.h"

#define NO_FILES_PAUSE (10 * MILLISECOND)
enum { MOST_IMPORTERS = 1000 };

static _Atomic uint64_t own_name; /* 0 until the thread has started. */

/* The rest is the thread's own. The listener comes first, and then each importer's connection. */
static struct pollfd sockets[1 + MOST_IMPORTERS];
static unsigned socket_count;
static struct lease {
  struct lease *next;
  int connection;
  uint64_t number, block;
} *leases;

bool exports_can_share(const struct block *block) {
  return blocks_is_remapped(block) && block->kind != BLOCK_IMPORTED && block->properties.handle_types;
}

/* The program may be capturing a graph meanwhile. */
static CUresult export_file(const struct block *block, int *file) {
  CUcontext context = contexts_any_on(block->device);
  bool is_pushed = context && driver.push_context(context) == CUDA_SUCCESS;
  int capture_mode = driver_relax_capture_mode();
  CUresult result = cuda.export_file(file, block->handle, HANDLE_TYPE_FILE, 0);
  driver_restore_capture_mode(capture_mode);
  if (is_pushed) (void)driver.pop_context(&context); /* It has just been pushed. */
  return result;
}

static struct block *block_for(const struct ipc_handle *handle) {
  struct block *block = barrier_has_ended() ? NULL : blocks_find_handle(handle->name);
  bool is_live = block && block->is_exported && !block->mappings->is_freed;
  return is_live && memcmp(block->secret, handle->secret, SECRET_BYTES) == 0 ? block : NULL;
}

static CUresult add_lease(int connection, const struct ipc_request *request, struct ipc_reply *reply, int *file) {
  struct block *block = block_for(&request->handle);
  if (!block) return CUDA_ERROR_INVALID_HANDLE;
  struct lease *lease = malloc(sizeof *lease);
  CUresult result = lease ? export_file(block, file) : CUDA_ERROR_OUT_OF_MEMORY;
  if (result != CUDA_SUCCESS) {
    free(lease);
    return result;
  }
  *lease = (struct lease){leases, connection, request->lease, block->name};
  leases = lease;
  block->leases++;
  blocks_recount(block);
  reply->size = block->size;
  reply->asked = block->asked;
  return CUDA_SUCCESS;
}

/* Passing the barrier wakes the process, which a handle that is no good must not do. */
static CUresult lend(int connection, const struct ipc_request *request, struct ipc_reply *reply, int *file) {
  blocks_lock();
  bool is_known = block_for(&request->handle);
  blocks_unlock();
  if (!is_known) return CUDA_ERROR_INVALID_HANDLE;
  TRY(barrier_enter());
  blocks_lock();
  CUresult result = add_lease(connection, request, reply, file);
  blocks_unlock();
  barrier_leave();
  holdings_announce();
  return result;
}

/* A number of 0 ends all of the connection's. */
static void end_leases(int connection, uint64_t number) {
  blocks_lock();
  for (struct lease **place = &leases, *lease; (lease = *place);) {
    if (lease->connection != connection || (number && lease->number != number)) {
      place = &lease->next;
      continue;
    }
    struct block *block = blocks_find_handle(lease->block);
    if (block && --block->leases == 0) blocks_recount(block);
    *place = lease->next;
    free(lease);
  }
  blocks_unlock();
  holdings_announce();
}

/* False if the importer has gone. */
static bool answer(int connection) {
  struct ipc_request request;
  if (!ipc_receive_request(connection, &request)) return false;
  if (request.is_over) {
    end_leases(connection, request.lease);
    return true;
  }
  int file = -1;
  struct ipc_reply reply = {.lease = request.lease};
  reply.result = lend(connection, &request, &reply, &file);
  bool is_sent = reply.result == CUDA_SUCCESS && ipc_send_reply(connection, &reply, file);
  if (reply.result == CUDA_SUCCESS) (void)close(file);
  if (reply.result == CUDA_SUCCESS && !is_sent) reply.result = CUDA_ERROR_OPERATING_SYSTEM;
  if (!is_sent) (void)ipc_send_reply(connection, &reply, -1);
  return true;
}

static void admit(void) {
  errno = 0;
  int connection = ipc_accept(sockets[0].fd);
  if (connection >= 0 && socket_count <= MOST_IMPORTERS) {
    sockets[socket_count] = (struct pollfd){.fd = connection, .events = POLLIN};
    socket_count++;
  } else if (connection >= 0) {
    (void)close(connection);
  } else if (errno) {
    nap(NO_FILES_PAUSE);
  }
}

static void *serve(void *unused) {
  (void)unused;
  for (;;) {
    if (poll(sockets, socket_count, -1) < 0) continue;
    for (unsigned index = socket_count - 1; index > 0; index--) {
      int connection = sockets[index].fd;
      if (!sockets[index].revents || answer(connection)) continue;
      end_leases(connection, 0);
      sockets[index] = sockets[--socket_count];
      (void)close(connection);
    }
    if (sockets[0].revents) admit();
  }
  return NULL;
}

static bool start_serving(void) {
  uint64_t name;
  if (getrandom(&name, sizeof name, 0) != sizeof name) return false;
  name |= 1;
  sockets[0] = (struct pollfd){.fd = ipc_listen(name), .events = POLLIN};
  if (sockets[0].fd < 0) return false;
  socket_count = 1;
  if (start_thread(serve, "gpushare-ipc")) own_name = name;
  else (void)close(sockets[--socket_count].fd);
  return own_name;
}

CUresult exports_make_handle(struct block *block, struct ipc_handle *handle) {
  if (!own_name && !start_serving()) return CUDA_ERROR_OPERATING_SYSTEM;
  if (!block->is_exported && getrandom(block->secret, SECRET_BYTES, 0) != SECRET_BYTES)
    return CUDA_ERROR_OPERATING_SYSTEM;
  block->is_exported = true;
  *handle = (struct ipc_handle){.magic = IPC_MAGIC, .exporter = own_name, .name = block->name};
  memcpy(handle->secret, block->secret, SECRET_BYTES);
  return CUDA_SUCCESS;
}

bool exports_is_own(const struct ipc_handle *handle) { return handle->exporter == own_name; }

/* Left open in a child, the sockets would outlive their process, and importers would wait for ever. */
void exports_after_fork(void) {
  while (socket_count > 0) (void)close(sockets[--socket_count].fd);
  own_name = 0;
  leases = NULL;
}
