#include "runtime/checkpoint/gguf/GgufHeader.h"

#include "runtime/base/Printable.h"
#include "runtime/text/Unicode.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <set>

namespace llmc {
namespace {

constexpr uint64_t kMaxRank = 4, kMaxNameBytes = 1024, kMaxValues = uint64_t{1} << 48;
constexpr uint64_t kMaxAlignment = 1 << 20;

enum class Kind : uint32_t { U8, I8, U16, I16, U32, I32, F32, Flag, Text, List, U64, I64, F64 };

/// The shortest decimal that gives this f32, which is what the model's config had.
double asWritten(float value) {
  char text[32];
  double wide = value;
  std::from_chars(text, std::to_chars(text, std::end(text), value).ptr, wide);
  return wide;
}

/// Past the end of its bytes it reads zeros, and notes that it has run out.
class Parser {
public:
  Parser(std::string_view bytes, bool keepsVocabulary)
      : rest_(bytes), keepsVocabulary_(keepsVocabulary) {}

  Status parse(GgufHeader &header) {
    take(4);
    const uint64_t version = number(4), tensors = number(8), keys = number(8);
    if (version > 0 && version % (1 << 24) == 0)
      return fail("this GGUF file is big-endian, which is not supported");
    if (version != 2 && version != 3)
      return fail("GGUF version {} is not supported; the versions are 2 and 3", version);
    if (keys > kMaxGgufKeys || tensors > kMaxGgufTensors)
      return fail("it has {} keys and {} tensors; the limits are {} and {}", keys, tensors,
                  kMaxGgufKeys, kMaxGgufTensors);
    for (uint64_t index = 0; index < keys && !ranOut_; ++index) {
      LLMC_ASSIGN(const std::string key, name());
      if (header.metadata.contains(key))
        return fail("the header is damaged: it has {} twice", key);
      const bool keepsLists = keepsVocabulary_ || !key.starts_with("tokenizer.");
      LLMC_TRY(value(keepsLists, header.metadata[key]).within(key));
    }
    for (uint64_t index = 0; index < tensors && !ranOut_; ++index) {
      GgufEntry &entry = header.tensors.emplace_back();
      LLMC_ASSIGN(entry.name, name());
      LLMC_TRY(tensor(entry).within("tensor " + entry.name));
    }
    return {};
  }

  bool ranOut() const { return ranOut_; }
  size_t bytesLeft() const { return rest_.size(); }

private:
  std::string_view take(uint64_t count) {
    ranOut_ |= count > rest_.size();
    const std::string_view taken = rest_.substr(0, ranOut_ ? 0 : count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  uint64_t number(uint64_t bytes) {
    uint64_t result = 0;
    if (const std::string_view taken = take(bytes); !taken.empty())
      std::memcpy(&result, taken.data(), taken.size());
    return result;
  }

  Result<std::string> name() {
    const uint64_t length = number(8);
    if (length > kMaxNameBytes)
      return fail("a name has {} bytes; the limit is {}", length, kMaxNameBytes);
    std::string text(take(length));
    if (printable(text) != text)
      return fail("the header is damaged: a name has a control character");
    return text;
  }

  /// `kind` is no list. With no `result`, the value is skipped.
  void scalar(Kind kind, bool isListed, Json *result) {
    constexpr int kSizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 0, 8, 8, 8};
    const int size = kSizes[static_cast<uint32_t>(kind)];
    const uint64_t bits = number(size);
    const std::string_view text = take(kind == Kind::Text ? bits : 0);
    if (!result)
      return;
    if (kind == Kind::Text && checkUtf8(text).ok())
      *result = text;
    else if (kind == Kind::Text)
      *result = isListed ? Json() : Json(printable(text, "\n\t"));
    else if (kind == Kind::F32)
      *result = asWritten(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    else if (kind == Kind::F64)
      *result = std::bit_cast<double>(bits);
    else if (kind == Kind::Flag && !isListed)
      *result = bits != 0;
    else if (kind == Kind::I8 || kind == Kind::I16 || kind == Kind::I32 || kind == Kind::I64)
      *result = static_cast<int64_t>(bits << (64 - 8 * size)) >> (64 - 8 * size);
    else
      *result = bits;
  }

  Status value(bool keepsLists, Json &result) {
    auto kind = static_cast<Kind>(number(4));
    const bool isList = kind == Kind::List;
    if (isList)
      kind = static_cast<Kind>(number(4));
    if (kind == Kind::List)
      return fail("lists of lists are not supported");
    if (kind > Kind::F64)
      return fail("the header is damaged: {} is no type of value", static_cast<uint32_t>(kind));
    if (!isList) {
      scalar(kind, false, &result);
      return {};
    }
    const uint64_t count = number(8);
    if (count > kMaxGgufListEntries - listEntries_)
      return fail("the lists have more entries than the limit of {}", kMaxGgufListEntries);
    listEntries_ += count;
    result = Json::array();
    for (uint64_t index = 0; index < count && !ranOut_; ++index)
      scalar(kind, true, keepsLists ? &result.emplace_back() : nullptr);
    return {};
  }

  /// The offset counts from the start of the data.
  Status tensor(GgufEntry &entry) {
    const uint64_t rank = number(4);
    if (rank == 0 || rank > kMaxRank)
      return fail("it has {} axes; the limits are 1 and {}", rank, kMaxRank);
    uint64_t values = 1;
    for (uint64_t axis = 0; axis < rank; ++axis) {
      const uint64_t size = number(8);
      if (size == 0 || size > kMaxValues / values)
        return fail("the header is damaged: {} is no size for an axis", size);
      values *= size;
      entry.shape.insert(entry.shape.begin(), static_cast<int64_t>(size));
    }
    LLMC_ASSIGN(entry.type, findGgufType(static_cast<uint32_t>(number(4))));
    const int64_t blockValues = entry.type->blockValues();
    if (entry.shape.back() % blockValues != 0)
      return fail("its rows of {} are not whole {} blocks of {}", entry.shape.back(),
                  entry.type->name, blockValues);
    entry.bytes = static_cast<int64_t>(values) / blockValues * entry.type->blockBytes;
    const uint64_t offset = number(8);
    if (offset > kMaxValues)
      return fail("the header is damaged: {} is no offset", offset);
    entry.offset = static_cast<int64_t>(offset);
    return {};
  }

  std::string_view rest_;
  bool keepsVocabulary_, ranOut_ = false;
  uint64_t listEntries_ = 0;
};

Status placeTensors(GgufHeader &header, int64_t fileBytes) {
  const Json stated = header.metadata.value("general.alignment", Json(32U));
  const uint64_t alignment = stated.is_number_unsigned() ? stated.get<uint64_t>() : 0;
  if (!std::has_single_bit(alignment) || alignment > kMaxAlignment)
    return fail("general.alignment is {}; expected a power of two up to {}", jsonExcerpt(stated),
                kMaxAlignment);
  const int64_t start = roundUp(std::ssize(header.bytes), static_cast<int64_t>(alignment));
  std::ranges::sort(header.tensors, {}, &GgufEntry::offset);
  std::set<std::string_view> names;
  int64_t end = 0;
  for (GgufEntry &entry : header.tensors) {
    entry.offset += start;
    if (!names.insert(entry.name).second)
      return fail("the header is damaged: it has tensor {} twice", entry.name);
    if (entry.offset < end)
      return fail("the header is damaged: tensor {} overlaps another", entry.name);
    end = entry.offset + entry.bytes;
  }
  if (end > fileBytes)
    return fail("the file is cut off at {} of {} bytes; download or copy it again", fileBytes, end);
  return {};
}

} // namespace

Json GgufHeader::wholeMetadata() const {
  GgufHeader whole;
  [[maybe_unused]] const Status status = Parser(bytes, /*keepsVocabulary=*/true).parse(whole);
  assert(status.ok());
  return std::move(whole.metadata);
}

Result<GgufHeader> readGgufHeader(int64_t fileBytes, const ReadBytes &read) {
  std::string bytes;
  // The header does not state its length.
  for (int64_t wanted = 256 << 10; wanted <= kMaxGgufHeaderBytes; wanted *= 4) {
    const int64_t held = std::ssize(bytes);
    bytes.resize(std::min(wanted, fileBytes));
    if (std::ssize(bytes) > held)
      LLMC_TRY(read(held, std::ssize(bytes) - held, &bytes[held]));
    if (bytes.starts_with("version https://git-lfs"))
      return fail("this is a Git LFS pointer, not the weights; run `git lfs pull` in its folder");
    if (!bytes.starts_with("GGUF"))
      return fail("this is not a GGUF file");

    GgufHeader header;
    Parser parser(bytes, /*keepsVocabulary=*/false);
    const Status status = parser.parse(header);
    if (!parser.ranOut()) {
      LLMC_TRY(status);
      header.bytes = bytes.substr(0, bytes.size() - parser.bytesLeft());
      LLMC_TRY(placeTensors(header, fileBytes));
      return header;
    }
    if (wanted >= fileBytes)
      return fail("the GGUF file is cut off at {} bytes, inside its header; download or copy it "
                  "again",
                  fileBytes);
  }
  return fail("the header is longer than the limit of {} bytes", kMaxGgufHeaderBytes);
}

} // namespace llmc
