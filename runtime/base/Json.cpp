#include "runtime/base/Json.h"

#include "runtime/base/Files.h"

#include <cmath>
#include <unordered_map>

namespace llmc {
namespace {

/// Python writes three numbers that JSON lacks, and the library's lexer cannot be taught them. Each
/// is overwritten with an empty string, whose place among the text's strings identifies it.
struct Prepared {
  std::string patched; ///< Empty if the text has none.
  std::unordered_map<int64_t, double> numbers;
};

Result<Prepared> prepare(std::string_view text) {
  constexpr std::pair<std::string_view, double> kWords[] = {
      {"Infinity", INFINITY}, {"-Infinity", -INFINITY}, {"NaN", NAN}};
  Prepared prepared;
  int64_t depth = 0, strings = 0;
  bool inString = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char character = text[at];
    if (character == '"') {
      strings += inString;
      inString = !inString;
    } else if (inString) {
      at += character == '\\';
    } else if (character == '[' || character == '{') {
      if (++depth > kMaxJsonDepth)
        return fail("JSON is nested deeper than the limit of {}", kMaxJsonDepth);
    } else if (character == ']' || character == '}') {
      --depth;
    } else if (character == 'I' || character == '-' || character == 'N') {
      for (const auto &[word, number] : kWords)
        if (text.substr(at).starts_with(word)) {
          if (prepared.patched.empty())
            prepared.patched = text;
          std::ranges::copy(fmt::format("{:{}}", "\"\"", word.size()), &prepared.patched[at]);
          prepared.numbers[strings++] = number;
          at += word.size() - 1;
          break;
        }
    }
  }
  return prepared;
}

/// Builds a document from the library's events. Its own builder searches an ordered object for
/// each new key, which takes quadratic time.
template <typename Document>
class Builder {
public:
  explicit Builder(const std::unordered_map<int64_t, double> &numbers) : numbers_(numbers) {}

  Result<Document> build(std::string_view text) && {
    if (!Document::sax_parse(text, this))
      return fail("invalid JSON: {}", error_);
    return std::move(root_);
  }

  // NOLINTBEGIN(readability-identifier-naming): the library's names.
  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string & /*text*/) { return add(value); }
  bool binary(Document::binary_t & /*bytes*/) { return false; }
  bool string(std::string &value) {
    const auto number = numbers_.find(strings_++);
    return number == numbers_.end() ? add(std::move(value)) : add(number->second);
  }
  bool key(std::string &name) {
    if (numbers_.contains(strings_++)) {
      error_ = "a key must be in quotes";
      return false;
    }
    open_.back().keys.push_back(std::move(name));
    return true;
  }
  bool start_array(size_t /*size*/) {
    open_.emplace_back();
    return true;
  }
  bool start_object(size_t size) { return start_array(size); }
  bool end_array() { return add(close().values); }
  bool end_object() { return add(objectOf(close())); }
  bool parse_error(size_t /*place*/, const std::string & /*token*/, const std::exception &error) {
    // Drops the library's "[json.exception...] " tag and a long quotation of the input.
    const std::string_view reason = error.what();
    error_ = reason.substr(reason.find("] ") + 2, 200);
    return false;
  }
  // NOLINTEND(readability-identifier-naming)

private:
  struct Members {
    std::vector<std::string> keys;
    std::vector<Document> values;
  };

  bool add(Document value) {
    (open_.empty() ? root_ : open_.back().values.emplace_back()) = std::move(value);
    return true;
  }

  Members close() {
    Members members = std::move(open_.back());
    open_.pop_back();
    return members;
  }

  /// As in Python, a repeated key has its first place and its last value.
  static Document::object_t objectOf(Members members) {
    typename Document::object_t object;
    if constexpr (std::is_same_v<Document, Json>) {
      for (size_t index = 0; index < members.keys.size(); ++index)
        object[std::move(members.keys[index])] = std::move(members.values[index]);
    } else {
      object.reserve(members.keys.size());
      std::unordered_map<std::string_view, size_t> places;
      for (size_t index = 0; index < members.keys.size(); ++index) {
        const auto [place, isNew] = places.try_emplace(members.keys[index], object.size());
        if (isNew)
          object.emplace_back(members.keys[index], nullptr);
        object.data()[place->second].second = std::move(members.values[index]);
      }
    }
    return object;
  }

  const std::unordered_map<int64_t, double> &numbers_;
  int64_t strings_ = 0;
  std::vector<Members> open_;
  Document root_;
  std::string error_;
};

template <typename Document>
Result<Document> parse(std::string_view text) {
  if (text.starts_with("version https://git-lfs"))
    return fail("this is a Git LFS pointer, not the file itself; run `git lfs pull`");
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    return fail("the text is UTF-16; save it as UTF-8");
  LLMC_ASSIGN(const Prepared prepared, prepare(text));
  return Builder<Document>(prepared.numbers)
      .build(prepared.patched.empty() ? text : std::string_view(prepared.patched));
}

template <typename Document>
Result<Document> parseLine(std::string_view line) {
  Result<Document> parsed = parse<Document>(line);
  if (parsed.ok())
    return parsed;
  constexpr std::string_view kNumber = "line 1, ";
  std::string message = parsed.status().message();
  if (const size_t at = message.find(kNumber); at != std::string::npos)
    message.erase(at, kNumber.size());
  return Status::failure(std::move(message));
}

template <typename Document>
std::string excerpt(const Document &value) {
  constexpr size_t kLongest = 60;
  if (value.is_number_float() && !std::isfinite(value.template get<double>()))
    return fmt::format("{}", value.template get<double>());
  // Escaped to ASCII, so that the cut splits no character.
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

} // namespace

Result<Json> parseJson(std::string_view text) { return parse<Json>(text); }
Result<OrderedJson> parseOrderedJson(std::string_view text) { return parse<OrderedJson>(text); }
Result<Json> parseJsonLine(std::string_view line) { return parseLine<Json>(line); }
Result<OrderedJson> parseOrderedJsonLine(std::string_view line) {
  return parseLine<OrderedJson>(line);
}

Result<Json> readJsonFile(const std::filesystem::path &path) {
  LLMC_ASSIGN(const std::string text, readFile(path, kMaxJsonFileBytes));
  return parseJson(text).within(path.string());
}

Result<Json> readOptionalJsonObject(const std::filesystem::path &path) {
  std::error_code ignored;
  if (!std::filesystem::exists(std::filesystem::symlink_status(path, ignored)))
    return Json::object();
  LLMC_ASSIGN(Json object, readJsonFile(path));
  if (!object.is_object())
    return fail("{}: expected a JSON object, found {}", path.string(), jsonExcerpt(object));
  return object;
}

std::string jsonExcerpt(const Json &value) { return excerpt(value); }
std::string orderedJsonExcerpt(const OrderedJson &value) { return excerpt(value); }

} // namespace llmc
