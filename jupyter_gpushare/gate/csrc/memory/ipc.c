#include "memory/ipc.h"

#include <stdio.h>

#include "base/system.h"

#define AT_ONCE (MSG_DONTWAIT | MSG_NOSIGNAL)

static socklen_t address_of(uint64_t exporter, struct sockaddr_un *address) {
  *address = (struct sockaddr_un){.sun_family = AF_UNIX};
  int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "gpushare-ipc-%016llx",
                        (unsigned long long)exporter);
  return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static int kept_if(bool is_good, int file) {
  if (!is_good && file >= 0) (void)close(file);
  return is_good ? file : -1;
}

static bool is_same_user(int connection) {
  struct ucred peer;
  return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 &&
         peer.uid == geteuid();
}

int ipc_listen(uint64_t exporter) {
  struct sockaddr_un address;
  socklen_t length = address_of(exporter, &address);
  int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  return kept_if(bind(listener, (struct sockaddr *)&address, length) == 0 && listen(listener, SOMAXCONN) == 0, listener);
}

int ipc_connect(uint64_t exporter) {
  struct sockaddr_un address;
  socklen_t length = address_of(exporter, &address);
  int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  return kept_if(connect(connection, (struct sockaddr *)&address, length) == 0 && is_same_user(connection), connection);
}

int ipc_accept(int listener) {
  int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
  return kept_if(is_same_user(connection), connection);
}

bool ipc_send_request(int connection, const struct ipc_request *request) {
  return send(connection, request, sizeof *request, AT_ONCE) == sizeof *request;
}

bool ipc_receive_request(int connection, struct ipc_request *request) {
  return recv(connection, request, sizeof *request, MSG_DONTWAIT) == sizeof *request;
}

bool ipc_send_reply(int connection, const struct ipc_reply *reply, int file) {
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof file)] = {0};
  struct iovec data = {.iov_base = (void *)reply, .iov_len = sizeof *reply};
  struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
  if (file >= 0) {
    message.msg_control = control;
    message.msg_controllen = sizeof control;
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &file, sizeof file);
  }
  return sendmsg(connection, &message, AT_ONCE) == sizeof *reply;
}

bool ipc_receive_reply(int connection, struct ipc_reply *reply, int *file) {
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof *file)];
  struct iovec data = {.iov_base = reply, .iov_len = sizeof *reply};
  struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
  *file = -1;
  if (recvmsg(connection, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) != sizeof *reply) return false;
  const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
  if (header && header->cmsg_type == SCM_RIGHTS) memcpy(file, CMSG_DATA(header), sizeof *file);
  return true;
}
