#include "compiler/Target/CompileCache.h"

#include "runtime/base/CacheFolder.h"
#include "runtime/base/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"

namespace llmc {
namespace {

constexpr uint64_t kMaxEntryBytes = uint64_t{1} << 30;

std::string hashOf(std::initializer_list<std::string_view> parts) {
  llvm::BLAKE3 hasher;
  for (const std::string_view part : parts) {
    hasher.update(fmt::format("{}:", part.size()));
    hasher.update(part);
  }
  return llvm::toHex(hasher.final<16>(), /*LowerCase=*/true);
}

// An entry is the hash of its two parts, a space, the binary's size, a newline, and the parts.
std::string encode(const CodeModule &code) {
  return fmt::format("{} {}\n", hashOf({code.binary, code.ptx}), code.binary.size()) + code.binary +
         code.ptx;
}

std::optional<CodeModule> decode(llvm::StringRef entry) {
  const auto [header, parts] = entry.split('\n');
  const auto [hash, size] = header.split(' ');
  size_t binaryBytes = 0;
  if (size.getAsInteger(10, binaryBytes))
    return std::nullopt;
  CodeModule code{parts.substr(0, binaryBytes).str(), parts.substr(binaryBytes).str()};
  return hash == hashOf({code.binary, code.ptx}) ? std::optional(std::move(code)) : std::nullopt;
}

} // namespace

Result<CodeModule> compileCached(std::initializer_list<std::string_view> inputs,
                                 const std::function<Result<CodeModule>()> &compile) {
  const std::filesystem::path folder = cacheFolder();
  if (folder.empty())
    return compile();
  const std::filesystem::path path = folder / "code" / hashOf({LLMC_VERSION, hashOf(inputs)});
  if (const Result<std::string> entry = readFile(path, kMaxEntryBytes); entry.ok())
    if (std::optional<CodeModule> code = decode(*entry))
      return *std::move(code);

  LLMC_ASSIGN(CodeModule code, compile());
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  std::ignore = writeFileAtomically(path, encode(code));
  return code;
}

} // namespace llmc
