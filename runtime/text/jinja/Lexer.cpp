#include "runtime/text/jinja/Lexer.h"

#include "runtime/text/Unicode.h"
#include "runtime/text/jinja/Strings.h"

#include <algorithm>
#include <charconv>

namespace llmc::jinja {
namespace {

using Kind = Token::Kind;

bool isDigit(char character) { return character >= '0' && character <= '9'; }
bool isNamePart(char character) {
  return std::isalnum(static_cast<uint8_t>(character)) || character == '_';
}

class Lexer {
public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      readText();
      if (accept("{#"))
        skipComment();
      else if (lengthOfTag("raw", 0) > 0)
        readRaw();
      else if (!rest_.empty())
        readTag();
    }
    add(Kind::End, "");
    return std::move(tokens_);
  }

private:
  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::count(taken.begin(), taken.end(), '\n'));
    if (!taken.empty())
      atLineStart_ = taken.back() == '\n';
    return taken;
  }
  bool accept(std::string_view text) {
    return rest_.starts_with(text) && !take(text.size()).empty();
  }
  void skipWhiteSpace() { take(rest_.size() - stripLeft(rest_).size()); }
  char peek(size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }
  void add(Kind kind, std::string_view spelling, Value value = {}) {
    tokens_.push_back({kind, line_, std::string(spelling), std::move(value)});
  }
  [[noreturn]] void refuse(std::string_view reason) const {
    throw Error("line {}: {}", line_, reason);
  }

  void readText();
  /// Takes `count` bytes that end at a tag or at the end, without what that tag strips.
  void addText(size_t count);
  size_t lengthOfTag(std::string_view word, size_t offset) const;
  void readRaw();
  void skipComment();
  void readTag();
  bool acceptClosing(std::string_view closing);
  void readNumber();
  void readString();
  void readEscape(std::string &text);

  std::string_view rest_;
  int line_ = 1;
  bool atLineStart_ = true;
  std::vector<Token> tokens_;
};

void Lexer::readText() {
  size_t end = 0;
  while ((end = rest_.find('{', end)) != rest_.npos &&
         std::string_view("{%#").find(peek(end + 1)) == std::string_view::npos)
    ++end;
  addText(end);
}

void Lexer::addText(size_t count) {
  const bool startedLine = atLineStart_;
  std::string_view text = take(count);
  if (peek(2) == '-') {
    text = stripRight(text);
  } else if (!rest_.empty() && peek(1) != '{' && peek(2) != '+') {
    const size_t lastLine = text.rfind('\n') + 1;
    if ((lastLine > 0 || startedLine) && stripLeft(text.substr(lastLine)).empty())
      text = text.substr(0, lastLine);
  }
  if (!text.empty())
    add(Kind::Text, "", std::string(text));
}

/// Up to the tag's closing, or 0 if the text at `offset` is no such tag.
size_t Lexer::lengthOfTag(std::string_view word, size_t offset) const {
  std::string_view text = rest_.substr(offset);
  if (!text.starts_with("{%"))
    return 0;
  text = stripLeft(text.substr(peek(offset + 2) == '-' || peek(offset + 2) == '+' ? 3 : 2));
  if (!text.starts_with(word))
    return 0;
  text = stripLeft(text.substr(word.size()));
  const bool closes = text.starts_with("%}") || text.starts_with("-%}") || text.starts_with("+%}");
  return closes ? rest_.size() - offset - text.size() : 0;
}

void Lexer::readRaw() {
  take(lengthOfTag("raw", 0));
  if (!accept("%}")) // Which, here alone, leaves the line break after it.
    acceptClosing("%}");
  size_t end = 0;
  while (end < rest_.size() && lengthOfTag("endraw", end) == 0)
    ++end;
  if (end == rest_.size())
    refuse("a raw block is not closed");
  addText(end);
  take(lengthOfTag("endraw", 0));
  acceptClosing("%}");
}

void Lexer::skipComment() {
  if (!accept("-"))
    accept("+");
  while (!acceptClosing("#}"))
    if (take(1).empty())
      refuse("a comment is not closed");
}

/// Also takes the white space that the closing's sign asks for.
bool Lexer::acceptClosing(std::string_view closing) {
  const bool isBlock = closing != "}}";
  const char sign = peek(0);
  const size_t signLength = sign == '-' || (sign == '+' && isBlock) ? 1 : 0;
  if (!rest_.substr(signLength).starts_with(closing))
    return false;
  take(signLength + closing.size());
  if (sign == '-')
    skipWhiteSpace();
  else if (isBlock && sign != '+')
    accept("\n");
  return true;
}

void Lexer::readTag() {
  const std::string_view closing = peek(1) == '{' ? "}}" : "%}";
  add(Kind::Symbol, take(2));
  if (!accept("-"))
    accept("+");
  int openBraces = 0;
  for (skipWhiteSpace(); openBraces > 0 || !acceptClosing(closing); skipWhiteSpace()) {
    if (rest_.empty())
      refuse(fmt::format("a tag is not closed with {}", closing));
    const char first = peek(0);
    if (isDigit(first)) {
      readNumber();
    } else if (first == '"' || first == '\'') {
      readString();
    } else if (isNamePart(first)) {
      add(Kind::Name,
          take(std::find_if_not(rest_.begin(), rest_.end(), isNamePart) - rest_.begin()));
    } else {
      openBraces += (first == '{') - (first == '}');
      const bool isPair = (peek(1) == '=' && std::string_view("=!<>").find(first) < 4) ||
                          rest_.starts_with("//") || rest_.starts_with("**");
      add(Kind::Symbol, take(isPair ? 2 : firstCharacter(rest_).length));
    }
  }
  add(Kind::Symbol, closing);
}

void Lexer::readNumber() {
  const auto skipDigits = [&](size_t at) {
    while (isDigit(peek(at)) || (peek(at) == '_' && isDigit(peek(at + 1))))
      ++at;
    return at;
  };
  const size_t whole = skipDigits(0);
  size_t end = whole;
  if (tokens_.back().spelling != ".") { // In `row.0.1` the digits are indices.
    if (peek(end) == '.' && isDigit(peek(end + 1)))
      end = skipDigits(end + 1);
    const size_t exponent = end + (peek(end + 1) == '+' || peek(end + 1) == '-' ? 2 : 1);
    if ((peek(end) == 'e' || peek(end) == 'E') && isDigit(peek(exponent)))
      end = skipDigits(exponent);
  }
  std::string digits(take(end));
  std::erase(digits, '_');
  const auto convert = [&](auto number) {
    if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc())
      refuse("a number is out of range");
    return Value(number);
  };
  Value number = end == whole ? convert(int64_t{0}) : convert(0.0);
  if (end == whole && digits[0] == '0' && number.truthy())
    refuse("an integer starts with 0");
  add(Kind::Literal, "", std::move(number));
}

void Lexer::readString() {
  const std::string_view mark = take(1);
  std::string text;
  while (!accept(mark)) {
    if (rest_.empty())
      refuse("a string is not closed");
    if (accept("\\"))
      readEscape(text);
    else
      text += take(1);
  }
  add(Kind::Literal, "", std::move(text));
}

void Lexer::readEscape(std::string &text) {
  const char letter = peek(0);
  if (const size_t index = std::string_view("abfnrtv\\'\"").find(letter); index != text.npos) {
    text += "\a\b\f\n\r\t\v\\'\""[index];
    take(1);
  } else if (letter == 'x' || letter == 'u' || letter == 'U') {
    const size_t count = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
    const std::string_view digits = take(1 + count).substr(1);
    uint32_t code = 0;
    if (std::from_chars(digits.begin(), digits.end(), code, 16).ptr != digits.end() ||
        digits.size() != count || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
      refuse(fmt::format("\\{} is followed by {}, which is no character", letter, excerpt(digits)));
    appendUtf8(text, code);
  } else if (letter >= '0' && letter <= '7') {
    char32_t code = 0;
    for (int count = 0; count < 3 && peek(0) >= '0' && peek(0) <= '7'; ++count)
      code = code * 8 + (take(1)[0] - '0');
    appendUtf8(text, code);
  } else if (static_cast<uint8_t>(letter) >= 0x80) {
    refuse("a backslash before a character that is not ASCII is not supported");
  } else if (letter == 'N') {
    refuse(fmt::format("the escape \\{} is not supported", letter));
  } else if (!accept("\n")) {
    text += '\\';
  }
}

} // namespace

std::vector<Token> tokenize(std::string_view source) {
  std::string text = replaceAll(replaceAll(source, "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n'))
    text.pop_back();
  return Lexer(text).run();
}

} // namespace llmc::jinja
