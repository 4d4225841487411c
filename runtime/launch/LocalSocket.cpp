#include "runtime/launch/LocalSocket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace llmc {
namespace {

int newSocket() { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0); }

int callWithAddress(int (*call)(int, const sockaddr *, socklen_t), int descriptor,
                    std::string_view name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return call(descriptor, reinterpret_cast<sockaddr *>(&address),
              offsetof(sockaddr_un, sun_path) + 1 + length);
}

ucred credentialsOf(int descriptor) {
  ucred peer{.pid = -1, .uid = static_cast<uid_t>(-1)};
  socklen_t size = sizeof peer;
  getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

/// A message of one number, with room for one descriptor. It points into itself.
struct Envelope {
  int number = 0;
  iovec data{&number, sizeof number};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
};

} // namespace

Result<LocalSocket> LocalSocket::listen(std::string_view name) {
  LocalSocket made(newSocket());
  if (callWithAddress(bind, made.descriptor_, name) != 0 ||
      ::listen(made.descriptor_, SOMAXCONN) != 0)
    return fail("cannot open a local socket: {}", std::strerror(errno));
  return made;
}

Result<LocalSocket> LocalSocket::connect(std::string_view name) {
  LocalSocket made(newSocket());
  if (callWithAddress(::connect, made.descriptor_, name) != 0)
    return fail("cannot reach the local socket {}: {}", name, std::strerror(errno));
  return made;
}

LocalSocket::~LocalSocket() {
  if (descriptor_ >= 0)
    close(descriptor_);
}

std::optional<LocalSocket> LocalSocket::accept() const {
  LocalSocket accepted(accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC));
  if (credentialsOf(accepted.descriptor_).uid != geteuid())
    return std::nullopt;
  return accepted;
}

pid_t LocalSocket::peer() const { return credentialsOf(descriptor_).pid; }

void LocalSocket::vacate(int descriptor) {
  if (descriptor_ == descriptor)
    close(std::exchange(descriptor_, fcntl(descriptor_, F_DUPFD_CLOEXEC, descriptor + 1)));
}

bool LocalSocket::send(const Packet &packet) const {
  Envelope envelope{packet.number};
  if (packet.descriptor >= 0) {
    cmsghdr *rights = CMSG_FIRSTHDR(&envelope.header);
    *rights = {
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), &packet.descriptor, sizeof(int));
  } else {
    envelope.header.msg_controllen = 0;
  }
  return sendmsg(descriptor_, &envelope.header, MSG_NOSIGNAL) >= 0;
}

std::optional<LocalSocket::Packet> LocalSocket::receive() const {
  Envelope envelope;
  if (TEMP_FAILURE_RETRY(recvmsg(descriptor_, &envelope.header, 0)) != sizeof envelope.number)
    return std::nullopt;
  Packet packet{envelope.number};
  if (cmsghdr *rights = CMSG_FIRSTHDR(&envelope.header))
    std::memcpy(&packet.descriptor, CMSG_DATA(rights), sizeof(int));
  return packet;
}

} // namespace llmc
