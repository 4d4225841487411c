// Device and pinned memory. Every access is checked for bounds, for unwritten bytes and for races.
#pragma once

#include "test/cuda-standin/machine/Stamps.h"

#include <map>
#include <memory>
#include <string>

namespace llmc::standin {

/// What is known to come before one piece of queued work.
struct Predecessors {
  StampSet atStart;
  StampSet afterWait; ///< Differs only for a dependent kernel, after `griddepcontrol.wait`.
};

/// Who makes an access: a copy, a library call, or one warp between two barriers.
struct Accessor {
  const Predecessors *predecessors = nullptr;
  Stamp workStart = kNever; ///< Stamps from here on belong to the same work.
  Stamp self = kNever;
  const StampSet *peers = nullptr; ///< The stamps of the same work that come before this one.
  bool waited = false;
};

class GlobalMemory {
public:
  /// Is written by the loader of a module, before all work.
  static constexpr Stamp kAtLoad = 1;
  /// Stamps are even, and an atomic write sets the low bit.
  static constexpr Stamp kFirstStamp = 2;

  GlobalMemory();
  ~GlobalMemory();

  /// Device addresses are never reused, and the host cannot dereference them.
  uint64_t allocate(uint64_t bytes);
  uint64_t allocateInitialised(uint64_t bytes, std::string_view start);
  uint64_t allocatePinned(uint64_t bytes);
  /// Borrows the caller's memory until free().
  void pin(void *memory, uint64_t bytes);
  void free(uint64_t address, bool pinned);
  uint64_t deviceBytesInUse() const { return deviceBytesInUse_; }

  static bool isDeviceAddress(uint64_t address);
  bool isPinned(uint64_t address) const;
  void checkBounds(uint64_t address, uint64_t bytes) const { locate(address, bytes); }

  /// Stamps from now on are reported under `name`.
  Accessor beginWork(const std::string &name, const Predecessors &predecessors);
  Stamp newStamp();
  Stamp nextStamp() const { return nextStamp_; }

  const std::byte *read(const Accessor &accessor, uint64_t address, uint64_t bytes,
                        AccessMode mode = AccessMode::Plain);
  void write(const Accessor &accessor, uint64_t address, const void *data, uint64_t bytes,
             AccessMode mode = AccessMode::Plain);
  /// Unwritten bytes may be copied. They stay unwritten, and the host sees them as 0xff.
  void copy(const Accessor &accessor, uint64_t destination, uint64_t source, uint64_t bytes);
  void copyOut(const Accessor &accessor, void *destination, uint64_t source, uint64_t bytes);
  /// Whether work has written any of the bytes since `stamp` was the next.
  bool writtenSince(Stamp stamp, uint64_t address, uint64_t bytes) const;

private:
  struct Allocation;
  struct Place {
    std::byte *data;
    Stamp *writers, *readers;
    bool pinned;
  };

  const Allocation *find(uint64_t address) const;
  Place locate(uint64_t address, uint64_t bytes) const;
  Place markRead(const Accessor &accessor, uint64_t address, uint64_t bytes, AccessMode mode,
                 bool mustBeWritten);
  std::string describe(uint64_t address) const;
  [[noreturn]] void reportRace(const Accessor &accessor, const char *verb, uint64_t address,
                               Stamp other, const char *otherVerb, AccessMode mode) const;

  std::vector<std::unique_ptr<Allocation>> device_;
  std::map<uint64_t, std::unique_ptr<Allocation>> pinned_;
  uint64_t deviceBytesInUse_ = 0;
  Stamp nextStamp_ = kFirstStamp;
  std::vector<std::pair<Stamp, std::string>> history_; ///< Each work's first stamp and name.
};

} // namespace llmc::standin
