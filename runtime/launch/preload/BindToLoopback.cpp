// A library that is preloaded into mpirun and its ranks. It turns "every interface" into loopback.
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace {

int bindTo(int socket, const void *address, socklen_t size) {
  return static_cast<int>(syscall(SYS_bind, socket, address, size));
}

int bindToLoopback(int socket, sockaddr_in6 address) {
  address.sin6_addr = in6addr_loopback;
  const int result = bindTo(socket, &address, sizeof address);
  if (result == 0 || errno != EADDRNOTAVAIL)
    return result;
  // Many containers have IPv6 sockets but no ::1. This is ::ffff:127.0.0.1.
  address.sin6_addr.s6_addr32[2] = htonl(0xffff);
  address.sin6_addr.s6_addr32[3] = htonl(INADDR_LOOPBACK);
  return bindTo(socket, &address, sizeof address);
}

} // namespace

extern "C" int bind(int socket, const sockaddr *address, socklen_t size) noexcept {
  if (sockaddr_in v4; size >= sizeof v4 && address->sa_family == AF_INET) {
    std::memcpy(&v4, address, sizeof v4);
    if (v4.sin_addr.s_addr == htonl(INADDR_ANY))
      v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return bindTo(socket, &v4, sizeof v4);
  }
  if (sockaddr_in6 v6; size >= sizeof v6 && address->sa_family == AF_INET6) {
    std::memcpy(&v6, address, sizeof v6);
    if (IN6_IS_ADDR_UNSPECIFIED(&v6.sin6_addr))
      return bindToLoopback(socket, v6);
  }
  return bindTo(socket, address, size);
}
