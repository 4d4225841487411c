// The start of a GGUF file: its metadata, and where its tensors lie.
#pragma once

#include "runtime/base/Json.h"
#include "runtime/checkpoint/gguf/GgufTypes.h"

namespace llmc {

inline constexpr int64_t kMaxGgufHeaderBytes = 64 << 20;
inline constexpr uint64_t kMaxGgufKeys = 1 << 16, kMaxGgufTensors = 1 << 16;
inline constexpr uint64_t kMaxGgufListEntries = 1 << 22; ///< Of all lists together.

struct GgufEntry {
  std::string name;
  std::vector<int64_t> shape; ///< The innermost axis last, where the file has it first.
  const GgufType *type = nullptr;
  int64_t offset = 0, bytes = 0; ///< From the start of the file.
};

struct GgufHeader {
  std::string bytes;
  /// By key. The tokenizer's long lists are left empty, as most opens do not need them.
  Json metadata = Json::object();
  std::vector<GgufEntry> tensors;

  /// With those lists. In a list, a flag is 0 or 1, and a string that is not UTF-8 is null.
  Json wholeMetadata() const;
};

using ReadBytes = std::function<Status(int64_t offset, int64_t count, void *destination)>;

/// Checks the header against the file's size. Reads 256 KiB, or up to four times the header.
Result<GgufHeader> readGgufHeader(int64_t fileBytes, const ReadBytes &read);

} // namespace llmc
