/* Legacy CUDA IPC for remapped allocations, which the driver will share only as file descriptors.
 *
 * The handle names the exporter's socket and the allocation. An importer keeps one connection to each exporter, and
 * takes a lease there for each allocation that it maps. An allocation stays in place while it has a lease, and a
 * lease ends when the importer closes the allocation, or dies. Both ends must belong to the same user. */
#pragma once
#include <sys/socket.h>
#include <sys/un.h>

#include "memory/blocks.h"

#define IPC_MAGIC UINT64_C(0x3163706975706767)

/* CUipcMemHandle. Packed, because to callers it is an array of characters. */
struct __attribute__((packed)) ipc_handle {
  char zeros[24]; /* A receiver with no gate gives this to the driver, which must find no process in it. */
  uint64_t magic, exporter, name;
  uint8_t secret[SECRET_BYTES];
};
_Static_assert(sizeof(struct ipc_handle) == 64, "the size of CUipcMemHandle");

struct ipc_request {
  uint64_t lease;   /* The importer numbers them. */
  uint64_t is_over; /* Such a request has no reply. */
  struct ipc_handle handle;
};

/* On success it comes with a descriptor. */
struct ipc_reply {
  uint64_t lease, size, asked;
  int64_t result;
};

/* Each gives a socket, or -1. The name is abstract, so it goes with the process. */
int ipc_listen(uint64_t exporter);
int ipc_connect(uint64_t exporter);
int ipc_accept(int listener);

/* None of these waits. A `file` of -1 is none. */
bool ipc_send_request(int connection, const struct ipc_request *request);
bool ipc_send_reply(int connection, const struct ipc_reply *reply, int file);
bool ipc_receive_request(int connection, struct ipc_request *request);
bool ipc_receive_reply(int connection, struct ipc_reply *reply, int *file);
