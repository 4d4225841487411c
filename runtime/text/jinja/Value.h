// What a template computes with: Python's plain values.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

namespace llmc::jinja {

/// Unwinds to ChatTemplate, which turns it into a Status.
struct Error : std::runtime_error {
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args &&...args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// What a value counts for besides its text.
inline constexpr size_t kValueOverheadBytes = 64;
inline constexpr size_t kMaxValueBytes = 64 << 20;
inline constexpr int kMaxNesting = 128;

/// Throws past kMaxValueBytes. Called before anything that could be large is built.
void checkSize(size_t bytes);

class Value;
class Mapping;
struct Arguments;
using List = std::vector<Value>;
using Dict = std::vector<std::pair<std::string, Value>>; ///< In the order of insertion.
/// A scope, or what `namespace()` makes. The interpreter owns these, so values form no cycle.
using Variables = std::map<std::string, Value, std::less<>>;

struct Undefined {
  std::string name; ///< What was looked for.
};

/// The Python types that a List stands for. They print, compare and add differently.
enum class Sequence : uint8_t { Plain, Tuple, Range, Keys, Values, Items };

/// What `map`, `select` and the like give: always true, with no length, and read only once.
struct Generator {
  List items;
  enum class State { Fresh, PartlyRead, Exhausted } mutable state = State::Fresh;
};

/// A function, a macro, a bound method or `loop`.
struct Object {
  std::string description;
  std::function<Value(const Arguments &)> call;
  std::function<Value(const std::string &)> attribute; ///< May be empty.
  /// Whether a call counts its own work. If not, it is taken to read all of its arguments.
  bool paysForItself = false;
};

/// Immutable, and cheap to copy.
class Value {
public:
  Value() = default;
  Value(Undefined undefined);
  Value(std::nullptr_t) : data_(nullptr) {}
  Value(bool truth) : data_(truth) {}
  Value(int64_t number) : data_(number) {}
  /// From 2^63 up, an integer can be printed and compared, but not computed with.
  Value(uint64_t number);
  Value(double number) : data_(number) {}
  /// Markup is what `safe` gives: a string that escapes for HTML whatever is added to it.
  Value(std::string text, bool markup = false);
  Value(const char *) = delete;
  Value(List items, Sequence sequence = Sequence::Plain);
  Value(Dict entries);
  Value(Mapping mapping);
  Value(Generator generator);
  Value(Variables *space) : data_(space) {}
  /// `held` is what the object keeps alive, which counts towards the limits.
  Value(Object object, const Value &held);
  Value(Object object);

  /// Null if the value is not a T.
  template <typename T>
  const T *as() const {
    if constexpr (std::is_class_v<T> && !std::is_same_v<T, Undefined>) {
      const auto *shared = std::get_if<std::shared_ptr<const T>>(&data_);
      return shared ? shared->get() : nullptr;
    } else {
      return std::get_if<T>(&data_);
    }
  }
  bool defined() const { return !as<Undefined>(); }
  bool isNone() const { return as<std::nullptr_t>(); }
  bool isInteger() const { return as<int64_t>() || as<uint64_t>() || as<bool>(); }
  bool isMarkup() const { return markup_; }
  bool is(Sequence sequence) const { return as<List>() && sequence_ == sequence; }
  /// A list, a tuple or a range.
  bool isIndexed() const { return as<List>() && sequence_ <= Sequence::Range; }
  Sequence sequence() const { return sequence_; }
  bool hasSameType(const Value &other) const;
  /// Wide enough for every integer.
  std::optional<long double> number() const;
  bool truthy() const;

  // These throw for a value of another type.
  const std::string &string() const;
  int64_t integer() const;
  const Mapping &mapping() const;
  /// What a loop visits: a list's items, a mapping's keys, a string's characters.
  List items() const;
  /// The same, for a reader that in Python may stop before a generator's end.
  List itemsOnDemand() const;

  /// Such as "a string", for an error message.
  std::string describe() const;
  /// With all that the value holds.
  size_t bytes() const { return bytes_; }
  /// Without the contents of its members, which a copy shares.
  size_t shallowBytes() const;
  /// The same for equal values. Throws for those that Python cannot hash.
  std::string hashKey() const;

  bool operator==(const Value &other) const;

private:
  void include(const Value &member);

  std::variant<Undefined, std::nullptr_t, bool, int64_t, uint64_t, double,
               std::shared_ptr<const std::string>, std::shared_ptr<const List>,
               std::shared_ptr<const Mapping>, std::shared_ptr<const Generator>, Variables *,
               std::shared_ptr<const Object>>
      data_;
  size_t bytes_ = kValueOverheadBytes;
  int depth_ = 0;
  Sequence sequence_ = Sequence::Plain;
  bool markup_ = false;
};

/// Python's dict.
class Mapping {
public:
  void set(Value key, Value value);
  /// Null if absent.
  const Value *find(const Value &key) const;
  /// In the order of insertion.
  const std::vector<std::pair<Value, Value>> &entries() const { return entries_; }

private:
  std::vector<std::pair<Value, Value>> entries_;
  std::map<std::string, size_t> positions_; ///< By hash key.
};

const Value *find(const Dict &entries, std::string_view key);

} // namespace llmc::jinja
