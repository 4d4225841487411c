#include "runtime/train/data/JsonRows.h"

#include "runtime/text/Unicode.h"

namespace llmc {
namespace {

/// Whether `text` starts with these characters, with or without `blanks` around them.
bool opensWith(std::string_view text, std::string_view characters,
               std::string_view blanks = " \t\n") {
  size_t at = 0;
  for (const char character : characters) {
    at = text.find_first_not_of(blanks, at);
    if (at == std::string_view::npos || text[at] != character)
      return false;
    ++at;
  }
  return true;
}

/// Leaves `text` empty.
Status takeText(std::string &text, const std::string &place, const TakeRow &take) {
  LLMC_ASSIGN(const OrderedJson row, parseOrderedJsonLine(text).within(place));
  text.clear();
  return take(row, place).within(place);
}

Status readLines(TextFile &file, const TakeRow &take) {
  std::string line;
  for (bool more = true; more;) {
    LLMC_ASSIGN(const std::string_view piece, file.next());
    more = !piece.empty();
    line += piece;
    if (more && !piece.ends_with('\n'))
      continue;
    if (more)
      line.pop_back();
    if (isBlankText(line))
      line.clear();
    else
      LLMC_TRY(takeText(line, fmt::format("line {}", file.line()), take));
  }
  return {};
}

/// Finds where each object ends, so that only one is ever parsed and held.
class ObjectSplitter {
public:
  explicit ObjectSplitter(const TakeRow &take) : take_(take) {}

  Status feed(std::string_view piece, int64_t line) {
    for (size_t at = 0; at < piece.size(); ++at) {
      const char character = piece[at];
      if (object_.empty() && character != '{') {
        if (character == (inList_ ? ']' : '['))
          inList_ = !inList_;
        else if (character != ',' && !isBlankText({&character, 1}))
          return fail("line {}: expected an object, found {}", line, excerpt(piece.substr(at)));
        continue;
      }
      if (object_.empty())
        place_ = fmt::format("row {}, at line {}", ++rows_, line);
      if (append(character))
        LLMC_TRY(takeText(object_, place_, take_));
    }
    return {};
  }

  Status finish() const {
    if (!object_.empty())
      return fail("{}: the file ends before the row does", place_);
    return inList_ ? fail("the file ends before its list does") : Status();
  }

private:
  /// Whether there is enough to parse. A line break in a string is, as the parser refuses it.
  bool append(char character) {
    object_ += character == '\n' && !inString_ ? ' ' : character;
    if (std::exchange(escaped_, false))
      return false;
    if (character == '"')
      inString_ = !inString_;
    escaped_ = inString_ && character == '\\';
    if (inString_)
      return character == '\n';
    depth_ += (character == '{') - (character == '}');
    return depth_ == 0;
  }

  const TakeRow &take_;
  std::string object_, place_;
  int64_t rows_ = 0, depth_ = 0;
  bool inList_ = false, inString_ = false, escaped_ = false;
};

} // namespace

bool startsAsJson(std::string_view start) {
  return std::ranges::any_of(std::array{"{\"", "[{\"", "{'", "[{'", "[\"", "[[{"},
                             [&](const char *opening) { return opensWith(start, opening); });
}

Status readJsonRows(TextFile &file, const TakeRow &take) {
  const std::string_view start = file.start();
  const size_t first = std::min(start.find_first_not_of(" \t\n"), start.size());
  if (!opensWith(start, "[") && !opensWith(start.substr(first), "{\n", " \t"))
    return readLines(file, take);
  ObjectSplitter splitter(take);
  while (true) {
    LLMC_ASSIGN(const std::string_view piece, file.next());
    if (piece.empty())
      return splitter.finish();
    LLMC_TRY(splitter.feed(piece, file.line()));
  }
}

} // namespace llmc
