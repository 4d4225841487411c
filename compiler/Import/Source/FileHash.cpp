#include "compiler/Import/Source/FileHash.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/SHA1.h>
#include <llvm/Support/SHA256.h>

#include <fstream>
#include <vector>

namespace llmc {
namespace fs = std::filesystem;
namespace {

constexpr size_t kSha1Digits = 40, kSha256Digits = 64;

template <typename Hasher>
Result<std::string> hashOf(const fs::path &path, bool asGitBlob) {
  Hasher hasher;
  if (std::error_code ignored; asGitBlob)
    hasher.update(fmt::format("blob {}", fs::file_size(path, ignored)) + '\0');
  std::ifstream file(path, std::ios::binary);
  std::vector<char> buffer(1 << 20);
  while (file.read(buffer.data(), std::ssize(buffer)) || file.gcount() > 0)
    hasher.update(llvm::StringRef(buffer.data(), file.gcount()));
  if (!file.eof())
    return fail("cannot read {}", path.string());
  return llvm::toHex(hasher.final(), /*LowerCase=*/true);
}

} // namespace

bool isHash(std::string_view text) {
  return (text.size() == kSha1Digits || text.size() == kSha256Digits) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

Result<bool> hasHash(const fs::path &file, std::string_view hash) {
  // The usual kind first. Some mirrors give a plain SHA-1, and newer git repositories use SHA-256.
  const bool isSha1 = hash.size() == kSha1Digits;
  for (const bool asGitBlob : {isSha1, !isSha1}) {
    LLMC_ASSIGN(const std::string found, isSha1 ? hashOf<llvm::SHA1>(file, asGitBlob)
                                                : hashOf<llvm::SHA256>(file, asGitBlob));
    if (found == hash)
      return true;
  }
  return false;
}

} // namespace llmc
