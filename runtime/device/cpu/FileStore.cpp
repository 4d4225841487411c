#include "runtime/device/cpu/FileStore.h"

#include "runtime/base/Quantities.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace llmc {
namespace {

// An address is a bit that no pointer has, then the file's descriptor, then the offset.
constexpr int kOffsetBits = 47;
constexpr DeviceAddress kFileBit = DeviceAddress{1} << 63;
constexpr int kDescriptors = 1 << (63 - kOffsetBits);

int descriptorOf(DeviceAddress address) { return (address & ~kFileBit) >> kOffsetBits; }
off_t offsetOf(DeviceAddress address) { return address & ((DeviceAddress{1} << kOffsetBits) - 1); }
char *pointerTo(DeviceAddress address) { return reinterpret_cast<char *>(address); }

/// /tmp is often in memory itself.
std::filesystem::path offloadFolder() {
  const char *named = std::getenv("LLMC_OFFLOAD_DIR");
  return named && *named ? named : "/var/tmp";
}

class File final : public Allocation {
public:
  explicit File(int descriptor) : descriptor_(descriptor) {}
  File(const File &) = delete;
  File &operator=(const File &) = delete;
  ~File() override { close(descriptor_); }

  DeviceAddress address() const override {
    return kFileBit | static_cast<DeviceAddress>(descriptor_) << kOffsetBits;
  }

private:
  int descriptor_;
};

/// `transfer` is pread or pwrite, either of which may stop short.
template <typename Transfer>
Status transferAll(Transfer transfer, std::string_view verb, DeviceAddress file, char *memory,
                   int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count =
        transfer(descriptorOf(file), memory + done, bytes - done, offsetOf(file) + done);
    if (count == 0 || (count < 0 && errno != EINTR))
      return fail("cannot {} offloaded weights in {}: {}", verb, offloadFolder().string(),
                  std::strerror(count == 0 ? EIO : errno));
    done += std::max<ssize_t>(count, 0);
  }
  return {};
}

} // namespace

Result<std::unique_ptr<Allocation>> createFileStore(int64_t bytes) {
  const std::filesystem::path folder = offloadFolder();
  const auto refuse = [&](std::string_view reason) {
    return fail("cannot keep {} bytes ({}) of offloaded model data in {}: {}; LLMC_OFFLOAD_DIR "
                "names another folder",
                bytes, describeBytes(bytes), folder.string(), reason);
  };
  std::error_code error;
  const uintmax_t available = std::filesystem::space(folder, error).available;
  if (error)
    return refuse(error.message());
  if (std::cmp_less(available, bytes))
    return refuse(fmt::format("it has {} free", describeBytes(available)));

  std::string name = folder / "llmc-offload-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0)
    return refuse(std::strerror(errno));
  // From here on the system frees the room, however the process ends.
  unlink(name.c_str());
  auto file = std::make_unique<File>(descriptor);
  if (const int failure =
          descriptor < kDescriptors ? posix_fallocate(descriptor, 0, bytes) : EMFILE)
    return refuse(std::strerror(failure));
  return file;
}

bool isInFileStore(DeviceAddress address) { return (address & kFileBit) != 0; }

Status moveBytes(DeviceAddress destination, DeviceAddress source, int64_t bytes) {
  if (isInFileStore(source) && isInFileStore(destination))
    return fail("a copy cannot have both its ends in the store");
  if (isInFileStore(source))
    return transferAll(pread, "read", source, pointerTo(destination), bytes);
  if (isInFileStore(destination))
    return transferAll(pwrite, "write", destination, pointerTo(source), bytes);
  if (bytes > 0)
    std::memmove(pointerTo(destination), pointerTo(source), bytes);
  return {};
}

Status zeroBytes(DeviceAddress destination, int64_t bytes) {
  if (!isInFileStore(destination)) {
    std::fill_n(pointerTo(destination), bytes, 0);
    return {};
  }
  constexpr int64_t kRun = 1 << 20;
  std::vector<char> zeros(std::min(bytes, kRun));
  for (int64_t done = 0; done < bytes; done += kRun)
    LLMC_TRY(transferAll(pwrite, "write", destination + done, zeros.data(),
                         std::min(kRun, bytes - done)));
  return {};
}

} // namespace llmc
