// A socket between processes of one user on one host, which carries numbers and descriptors.
#pragma once

#include "runtime/base/Status.h"

#include <sys/types.h>

namespace llmc {

class LocalSocket {
public:
  struct Packet {
    int number = 0;
    int descriptor = -1; ///< None if negative. The receiver gets a copy of its own.
  };

  /// `name` is in the abstract namespace, so nothing is left behind.
  static Result<LocalSocket> listen(std::string_view name);
  static Result<LocalSocket> connect(std::string_view name);
  LocalSocket(LocalSocket &&other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~LocalSocket();

  int descriptor() const { return descriptor_; }
  /// Nothing for a process of another user.
  std::optional<LocalSocket> accept() const;
  pid_t peer() const;
  /// Moves the socket to another descriptor, if it has that one.
  void vacate(int descriptor);

  /// False if the peer has gone, which also shows when receiving.
  bool send(const Packet &packet) const;
  /// Nothing once the peer has gone.
  std::optional<Packet> receive() const;

private:
  explicit LocalSocket(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
};

} // namespace llmc
