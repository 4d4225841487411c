#include "compiler/Import/Source/FileHash.h"

#include <fmt/ranges.h>
#include <openssl/sha.h>

#include <array>
#include <fstream>
#include <vector>

namespace llmc {
namespace fs = std::filesystem;
namespace {

constexpr size_t kSha1Digits = 40, kSha256Digits = 64;

// LLVM's own hashes count bits in 32, and so are wrong from 512 MiB on.
template <typename Context, size_t kDigits, auto kStart, auto kAdd, auto kFinish>
Result<std::string> hashOf(const fs::path &path, bool asGitBlob) {
  Context context;
  kStart(&context);
  if (std::error_code ignored; asGitBlob) {
    const std::string head = fmt::format("blob {}", fs::file_size(path, ignored));
    kAdd(&context, head.c_str(), head.size() + 1);
  }
  std::ifstream file(path, std::ios::binary);
  std::vector<char> buffer(1 << 20);
  while (file.read(buffer.data(), std::ssize(buffer)) || file.gcount() > 0)
    kAdd(&context, buffer.data(), file.gcount());
  if (!file.eof())
    return fail("cannot read {}", path.string());
  std::array<unsigned char, kDigits / 2> digest{};
  kFinish(digest.data(), &context);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

Result<std::string> sha1Of(const fs::path &path, bool asGitBlob) {
  return hashOf<SHA_CTX, kSha1Digits, SHA1_Init, SHA1_Update, SHA1_Final>(path, asGitBlob);
}

Result<std::string> sha256Of(const fs::path &path, bool asGitBlob) {
  return hashOf<SHA256_CTX, kSha256Digits, SHA256_Init, SHA256_Update, SHA256_Final>(path,
                                                                                     asGitBlob);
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
    LLMC_ASSIGN(const std::string found,
                isSha1 ? sha1Of(file, asGitBlob) : sha256Of(file, asGitBlob));
    if (found == hash)
      return true;
  }
  return false;
}

} // namespace llmc
