#include "runtime/train/data/TextFile.h"

#include "runtime/text/Unicode.h"

namespace llmc {
namespace {

constexpr uint64_t kMaxBytes = uint64_t{4} << 30;
constexpr size_t kBlockBytes = 1 << 16;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

Status refuseOtherForms(std::string_view start) {
  static constexpr char kExport[] =
      "pass its rows to llmc.train in Python, or export them as JSON Lines";
  static constexpr char kUnpack[] = "unpack it, or pipe it to --data -";
  static constexpr char kUtf8[] = "save it as UTF-8";
  static constexpr struct {
    std::string_view mark;
    const char *name, *remedy;
  } kForms[] = {{"PAR1\x15", "Parquet", kExport},
                {"ARROW1", "Arrow", kExport},
                {"\xff\xff\xff\xff", "Arrow", kExport},
                {"PK\x03\x04", "a workbook or a ZIP archive", "save it as CSV UTF-8, or unpack it"},
                {"\xd0\xcf\x11\xe0", "an Office document", "save it as CSV UTF-8"},
                {"%PDF-", "a PDF", "save its text as UTF-8"},
                {"\x28\xb5\x2f\xfd", "compressed with zstd", kUnpack},
                {"\3757zXZ", "compressed with xz", kUnpack},
                {"BZh91AY", "compressed with bzip2", kUnpack},
                {"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull`"},
                {"\xff\xfe", "UTF-16", kUtf8},
                {"\xfe\xff", "UTF-16", kUtf8}};
  for (const auto &[mark, name, remedy] : kForms)
    if (start.starts_with(mark))
      return fail("the file is {}; {}", name, remedy);
  return {};
}

Status overLimit() { return fail("the file is longer than the limit of {} bytes", kMaxBytes); }

} // namespace

Result<TextFile> TextFile::open(const std::filesystem::path &path) {
  std::error_code error;
  if (path != "-" && is_directory(path, error))
    return fail("this is a folder; name each of its files with a flag of its own");
  if (const uint64_t size = file_size(path, error); !error && size > kMaxBytes)
    return overLimit();
  LLMC_ASSIGN(auto handle, ByteFile::open(path));
  TextFile file(std::move(handle));
  LLMC_TRY(file.readBlock());
  LLMC_TRY(refuseOtherForms(file.bytes_));
  file.takeText();
  if (file.ended_ && isBlankText(file.block_))
    return fail("the file is empty");
  return file;
}

Status TextFile::readBlock() {
  const size_t held = bytes_.size();
  bytes_.resize(held + kBlockBytes);
  LLMC_ASSIGN(const size_t count, file_->read(std::span(bytes_).subspan(held)));
  bytes_.resize(held + count);
  ended_ = count < kBlockBytes;
  total_ += count;
  return total_ > kMaxBytes ? overLimit() : Status();
}

void TextFile::takeText() {
  // The last character waits for the next block, so that neither it nor a CRLF is split.
  size_t end = bytes_.size();
  if (!ended_) {
    do
      --end;
    while (bytes_.size() - end < 4 && (bytes_[end] & 0xC0) == 0x80);
    end -= bytes_[end - 1] == '\r' ? 1 : 0;
  }
  block_.clear();
  given_ = 0;
  for (size_t at = 0; at < end; ++at) {
    // Joining files can leave a mark on any line.
    if (std::exchange(bytesStartLine_, bytes_[at] == '\n') &&
        std::string_view(bytes_).substr(at).starts_with(kByteOrderMark))
      at += kByteOrderMark.size() - 1;
    else if (bytes_[at] != '\r' || bytes_[at + 1] != '\n')
      block_ += bytes_[at] == '\r' ? '\n' : bytes_[at];
  }
  bytes_.erase(0, end);
}

Result<std::string_view> TextFile::next() {
  while (given_ == block_.size()) {
    if (ended_)
      return std::string_view();
    LLMC_TRY(readBlock());
    takeText();
  }
  const size_t end = std::min(block_.find('\n', given_), block_.size() - 1) + 1;
  const std::string_view piece = std::string_view(block_).substr(given_, end - given_);
  given_ = end;
  line_ += std::exchange(pieceStartsLine_, piece.ends_with('\n')) ? 1 : 0;
  if (!checkUtf8(piece).ok())
    return fail(R"(line {} is not valid UTF-8; save the file as UTF-8, in Excel as "CSV UTF-8")",
                line_);
  return piece;
}

} // namespace llmc
