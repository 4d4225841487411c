#include "test/cuda-standin/machine/GlobalMemory.h"

#include "test/cuda-standin/Fault.h"

#include <sys/mman.h>

namespace llmc::standin {
namespace {

// An allocation sits in the middle of its own slot, so a stray address still tells whose it was.
constexpr uint64_t kDeviceBase = uint64_t{1} << 60;
constexpr uint64_t kSlotBytes = uint64_t{1} << 36;

bool comesBefore(Stamp stamp, const Accessor &accessor, AccessMode mode) {
  const bool coherent = mode != AccessMode::NonCoherent;
  if (stamp < accessor.workStart) {
    const Predecessors &known = *accessor.predecessors;
    return (accessor.waited && coherent ? known.afterWait : known.atStart).contains(stamp);
  }
  return coherent &&
         ((stamp & ~1U) == accessor.self || (accessor.peers && accessor.peers->contains(stamp)));
}

bool bothAtomic(Stamp writer, const Accessor &accessor, AccessMode mode) {
  return mode == AccessMode::Atomic && writer >= accessor.workStart && (writer & 1);
}

} // namespace

/// The bytes and their stamps share one mapping, whose pages cost nothing until they are touched.
struct GlobalMemory::Allocation {
  explicit Allocation(uint64_t size)
      : bytes(size), padded((size + 255) / 256 * 256),
        mapping(mmap(nullptr, mappedBytes(), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (mapping == MAP_FAILED)
      fault(CUDA_ERROR_OUT_OF_MEMORY, "the host cannot map {} bytes", mappedBytes());
  }
  Allocation(const Allocation &) = delete;
  Allocation &operator=(const Allocation &) = delete;
  ~Allocation() { munmap(mapping, mappedBytes()); }

  uint64_t mappedBytes() const { return padded * (1 + 2 * sizeof(Stamp)); }
  std::byte *data() const { return static_cast<std::byte *>(borrowed ? borrowed : mapping); }
  Stamp *writers() const {
    return reinterpret_cast<Stamp *>(static_cast<char *>(mapping) + padded);
  }
  Stamp *readers() const { return writers() + padded; }

  uint64_t address = 0;
  uint64_t bytes, padded;
  void *mapping;
  void *borrowed = nullptr; ///< The bytes, if they are the caller's.
};

GlobalMemory::GlobalMemory() = default;
GlobalMemory::~GlobalMemory() = default;

uint64_t GlobalMemory::allocate(uint64_t bytes) {
  const uint64_t address = kDeviceBase + device_.size() * kSlotBytes + kSlotBytes / 2;
  device_.push_back(std::make_unique<Allocation>(bytes));
  deviceBytesInUse_ += bytes;
  return device_.back()->address = address;
}

uint64_t GlobalMemory::allocateInitialised(uint64_t bytes, std::string_view start) {
  const uint64_t address = allocate(std::max({bytes, start.size(), uint64_t{1}}));
  const Allocation &allocation = *device_.back();
  start.copy(reinterpret_cast<char *>(allocation.data()), start.size());
  std::fill_n(allocation.writers(), allocation.bytes, kAtLoad);
  return address;
}

uint64_t GlobalMemory::allocatePinned(uint64_t bytes) {
  auto allocation = std::make_unique<Allocation>(bytes);
  const auto address = reinterpret_cast<uint64_t>(allocation->data());
  allocation->address = address;
  pinned_[address] = std::move(allocation);
  return address;
}

void GlobalMemory::pin(void *memory, uint64_t bytes) {
  auto allocation = std::make_unique<Allocation>(bytes);
  allocation->borrowed = memory;
  const uint64_t address = allocation->address = reinterpret_cast<uint64_t>(memory);
  pinned_[address] = std::move(allocation);
}

void GlobalMemory::free(uint64_t address, bool pinned) {
  const Allocation *allocation = find(address);
  if (!allocation || allocation->address != address || pinned == isDeviceAddress(address))
    fault(CUDA_ERROR_INVALID_VALUE, "{:#x} is freed, but no such allocation starts there", address);
  if (pinned) {
    pinned_.erase(address);
  } else {
    deviceBytesInUse_ -= allocation->bytes;
    device_[(address - kDeviceBase) / kSlotBytes].reset();
  }
}

bool GlobalMemory::isDeviceAddress(uint64_t address) { return address >= kDeviceBase; }

bool GlobalMemory::isPinned(uint64_t address) const {
  return !isDeviceAddress(address) && find(address);
}

const GlobalMemory::Allocation *GlobalMemory::find(uint64_t address) const {
  if (isDeviceAddress(address)) {
    const uint64_t slot = (address - kDeviceBase) / kSlotBytes;
    return slot < device_.size() ? device_[slot].get() : nullptr;
  }
  const auto after = pinned_.upper_bound(address);
  if (after == pinned_.begin())
    return nullptr;
  const Allocation *allocation = std::prev(after)->second.get();
  const uint64_t reach = allocation->borrowed ? allocation->bytes : allocation->mappedBytes();
  return address - allocation->address < reach ? allocation : nullptr;
}

std::string GlobalMemory::describe(uint64_t address) const {
  const Allocation *allocation = find(address);
  if (!allocation)
    return fmt::format("{:#x}, which is in no live allocation", address);
  return fmt::format("offset {} of an allocation of {} bytes",
                     static_cast<int64_t>(address - allocation->address), allocation->bytes);
}

GlobalMemory::Place GlobalMemory::locate(uint64_t address, uint64_t bytes) const {
  const Allocation *allocation = find(address);
  const uint64_t offset = allocation ? address - allocation->address : 0;
  if (!allocation || offset > allocation->bytes || bytes > allocation->bytes - offset)
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds: {} bytes at {}", bytes, describe(address));
  return {allocation->data() + offset, allocation->writers() + offset,
          allocation->readers() + offset, !isDeviceAddress(address)};
}

Accessor GlobalMemory::beginWork(const std::string &name, const Predecessors &predecessors) {
  const Stamp first = newStamp();
  history_.emplace_back(first, name);
  return {.predecessors = &predecessors, .workStart = first, .self = first};
}

Stamp GlobalMemory::newStamp() {
  if (nextStamp_ + 2 < nextStamp_)
    fault(CUDA_ERROR_NOT_SUPPORTED, "this run is too long: the stamps have run out");
  nextStamp_ += 2;
  return nextStamp_ - 2;
}

void GlobalMemory::reportRace(const Accessor &accessor, const char *verb, uint64_t address,
                              Stamp other, const char *otherVerb, AccessMode mode) const {
  const auto work = std::ranges::upper_bound(history_, other, {}, [](auto &w) { return w.first; });
  const bool sameWork = other >= accessor.workStart;
  const char *cause = "an event wait is missing";
  if (mode == AccessMode::NonCoherent && (sameWork || accessor.waited))
    cause = "ld.global.nc is only for data that was final when the kernel started";
  else if (sameWork)
    cause = "a barrier or a fence is missing, or two buffers overlap";
  else if (accessor.predecessors->afterWait.contains(other))
    cause = "it comes before griddepcontrol.wait";
  undefined("race: {} {}, which {} {}: {}", verb, describe(address),
            sameWork ? "a warp of this kernel" : std::prev(work)->second, otherVerb, cause);
}

GlobalMemory::Place GlobalMemory::markRead(const Accessor &accessor, uint64_t address,
                                           uint64_t bytes, AccessMode mode, bool mustBeWritten) {
  const Place place = locate(address, bytes);
  forEachRun(place.writers, bytes, [&](Stamp writer, size_t offset, size_t) {
    // The host's own writes to pinned memory cannot be seen.
    if (writer == kNever && mustBeWritten && !place.pinned)
      undefined("reads {}, which nothing has written", describe(address + offset));
    if (!comesBefore(writer, accessor, mode) && !bothAtomic(writer, accessor, mode))
      reportRace(accessor, "reads", address + offset, writer, "writes", mode);
  });
  // There is room for one reader. One that is not in order with this one is the likelier to race
  // with a later write, and stays.
  if (mode != AccessMode::Atomic)
    forEachRun(place.readers, bytes, [&](Stamp reader, size_t offset, size_t length) {
      if (reader != accessor.self && comesBefore(reader, accessor, AccessMode::Plain))
        std::fill_n(place.readers + offset, length, accessor.self);
    });
  return place;
}

const std::byte *GlobalMemory::read(const Accessor &accessor, uint64_t address, uint64_t bytes,
                                    AccessMode mode) {
  return markRead(accessor, address, bytes, mode, true).data;
}

void GlobalMemory::write(const Accessor &accessor, uint64_t address, const void *data,
                         uint64_t bytes, AccessMode mode) {
  const Place place = locate(address, bytes);
  forEachRun(place.readers, bytes, [&](Stamp reader, size_t offset, size_t) {
    if (!comesBefore(reader, accessor, mode))
      reportRace(accessor, "writes", address + offset, reader, "reads", mode);
  });
  forEachRun(place.writers, bytes, [&](Stamp writer, size_t offset, size_t) {
    if (comesBefore(writer, accessor, mode) || bothAtomic(writer, accessor, mode))
      return;
    // Threads of one kernel may all write the same value, as padding rows do.
    if (writer < accessor.workStart || std::memcmp(place.data, data, bytes) != 0)
      reportRace(accessor, "writes", address + offset, writer, "writes too", mode);
  });
  std::fill_n(place.writers, bytes, accessor.self + (mode == AccessMode::Atomic));
  std::memcpy(place.data, data, bytes);
}

void GlobalMemory::copy(const Accessor &accessor, uint64_t destination, uint64_t source,
                        uint64_t bytes) {
  if (destination < source + bytes && source < destination + bytes)
    undefined("the source and the destination overlap, at {}", describe(destination));
  const Place from = markRead(accessor, source, bytes, AccessMode::Plain, false);
  write(accessor, destination, from.data, bytes);
  const Place to = locate(destination, bytes);
  forEachRun(from.writers, bytes, [&](Stamp writer, size_t offset, size_t length) {
    if (writer != kNever || from.pinned)
      return;
    std::memset(to.data + offset, 0xff, length);
    if (!to.pinned)
      std::fill_n(to.writers + offset, length, kNever);
  });
}

void GlobalMemory::copyOut(const Accessor &accessor, void *destination, uint64_t source,
                           uint64_t bytes) {
  const Place from = markRead(accessor, source, bytes, AccessMode::Plain, false);
  std::memcpy(destination, from.data, bytes);
  forEachRun(from.writers, bytes, [&](Stamp writer, size_t offset, size_t length) {
    if (writer == kNever && !from.pinned)
      std::memset(static_cast<std::byte *>(destination) + offset, 0xff, length);
  });
}

bool GlobalMemory::writtenSince(Stamp stamp, uint64_t address, uint64_t bytes) const {
  const Stamp *writers = locate(address, bytes).writers;
  return *std::max_element(writers, writers + bytes) >= stamp;
}

} // namespace llmc::standin
