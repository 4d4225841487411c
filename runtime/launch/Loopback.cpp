#include "runtime/launch/Loopback.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>
#include <vector>

namespace llmc {
namespace {

namespace fs = std::filesystem;

constexpr unsigned char kLibrary[] = {
#include "runtime/launch/BindToLoopback.inc"
};

/// /proc spells an address in words of four bytes, each reversed: 127.0.0.1 is 0100007F.
bool isLoopback(std::string_view address) {
  const bool isV4 = address.size() == 8 || address.starts_with("0000000000000000FFFF0000");
  return isV4 ? address.ends_with("7F") : address == "00000000000000000000000001000000";
}

} // namespace

Result<std::string> loopbackLibrary() {
  const int file = memfd_create("llmc-bind-to-loopback", MFD_CLOEXEC);
  if (file < 0 || write(file, kLibrary, sizeof kLibrary) != std::ssize(kLibrary))
    return fail("cannot keep the ranks to loopback: {}", std::strerror(errno));
  // mpirun closes its descriptors in each rank that it starts.
  return fmt::format("/proc/{}/fd/{}", getpid(), file);
}

std::optional<int> exposedPortOf(pid_t process) {
  const fs::path folder = fmt::format("/proc/{}", process);
  std::set<std::string> opened;
  std::error_code error, ignored;
  for (fs::directory_iterator entry(folder / "fd", error), end; !error && entry != end;
       entry.increment(error))
    opened.insert(fs::read_symlink(entry->path(), ignored));

  constexpr size_t kAddress = 1, kState = 3, kInode = 9;
  constexpr std::string_view kListening = "0A";
  for (const char *name : {"net/tcp", "net/tcp6"}) {
    std::ifstream table(folder / name);
    for (std::string line; std::getline(table, line);) {
      std::istringstream words(line);
      const std::vector<std::string> row(std::istream_iterator<std::string>(words), {});
      if (row.size() <= kInode || row[kState] != kListening ||
          !opened.contains(fmt::format("socket:[{}]", row[kInode])))
        continue;
      const size_t colon = row[kAddress].find(':');
      if (!isLoopback(row[kAddress].substr(0, colon)))
        return std::stoi(row[kAddress].substr(colon + 1), nullptr, 16);
    }
  }
  return std::nullopt;
}

} // namespace llmc
