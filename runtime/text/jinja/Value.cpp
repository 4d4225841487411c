#include "runtime/text/jinja/Value.h"

#include "runtime/text/Unicode.h"

#include <algorithm>
#include <array>
#include <utility>

namespace llmc::jinja {
namespace {

Mapping toMapping(Dict entries) {
  Mapping mapping;
  for (auto &[key, value] : entries)
    mapping.set(std::move(key), std::move(value));
  return mapping;
}

} // namespace

void checkSize(size_t bytes) {
  if (bytes > kMaxValueBytes)
    throw Error("a value or the output grows past the limit of {} bytes", kMaxValueBytes);
}

const Value *find(const Dict &entries, std::string_view key) {
  for (const auto &[name, value] : entries)
    if (name == key)
      return &value;
  return nullptr;
}

void Mapping::set(Value key, Value value) {
  const auto [position, isNew] = positions_.emplace(key.hashKey(), entries_.size());
  if (isNew)
    entries_.emplace_back(std::move(key), std::move(value));
  else
    entries_[position->second].second = std::move(value);
}

const Value *Mapping::find(const Value &key) const {
  const auto position = positions_.find(key.hashKey());
  return position == positions_.end() ? nullptr : &entries_[position->second].second;
}

Value::Value(Undefined undefined) {
  undefined.name.resize(std::min(undefined.name.size(), kValueOverheadBytes));
  data_ = std::move(undefined);
}

Value::Value(uint64_t number) : data_(number) {
  if (std::in_range<int64_t>(number))
    data_ = static_cast<int64_t>(number);
}

Value::Value(std::string text, bool markup) : markup_(markup) {
  checkSize(bytes_ += text.size());
  data_ = std::make_shared<const std::string>(std::move(text));
}

Value::Value(List items, Sequence sequence) : sequence_(sequence) {
  for (const Value &item : items)
    include(item);
  data_ = std::make_shared<const List>(std::move(items));
}

Value::Value(Dict entries) : Value(toMapping(std::move(entries))) {}

Value::Value(Mapping mapping) {
  for (const auto &[key, value] : mapping.entries()) {
    bytes_ += key.bytes_ - kValueOverheadBytes;
    depth_ = std::max(depth_, key.depth_ + 1);
    include(value);
  }
  data_ = std::make_shared<const Mapping>(std::move(mapping));
}

Value::Value(Generator generator) {
  for (const Value &item : generator.items)
    include(item);
  data_ = std::make_shared<const Generator>(std::move(generator));
}

Value::Value(Object object, const Value &held) {
  include(held);
  data_ = std::make_shared<const Object>(std::move(object));
}

Value::Value(Object object) : Value(std::move(object), {}) {}

void Value::include(const Value &member) {
  checkSize(bytes_ += member.bytes_);
  depth_ = std::max(depth_, member.depth_ + 1);
  if (depth_ > kMaxNesting)
    throw Error("a value is nested deeper than the limit of {}", kMaxNesting);
}

bool Value::hasSameType(const Value &other) const {
  return data_.index() == other.data_.index() && sequence_ == other.sequence_;
}

std::optional<long double> Value::number() const {
  if (const auto *large = as<uint64_t>())
    return static_cast<long double>(*large);
  if (isInteger())
    return static_cast<long double>(integer());
  return as<double>() ? std::optional<long double>(*as<double>()) : std::nullopt;
}

bool Value::truthy() const {
  if (const auto value = number())
    return *value != 0;
  if (const auto *text = as<std::string>())
    return !text->empty();
  if (const auto *list = as<List>())
    return !list->empty();
  if (as<Mapping>())
    return !mapping().entries().empty();
  return defined() && !isNone();
}

const std::string &Value::string() const {
  if (const auto *text = as<std::string>())
    return *text;
  throw Error("expected a string, found {}", describe());
}

int64_t Value::integer() const {
  if (const auto *truth = as<bool>())
    return *truth;
  if (const auto *value = as<int64_t>())
    return *value;
  if (const auto *large = as<uint64_t>())
    throw Error("{} does not fit in 64 bits with a sign", *large);
  throw Error("expected an integer, found {}", describe());
}

const Mapping &Value::mapping() const {
  if (const auto *entries = as<Mapping>())
    return *entries;
  throw Error("expected a mapping, found {}", describe());
}

List Value::items() const {
  if (const auto *list = as<List>())
    return *list;
  List items;
  if (as<Mapping>()) {
    for (const auto &[key, value] : mapping().entries())
      items.push_back(key);
  } else if (const auto *text = as<std::string>()) {
    checkSize(text->size() * kValueOverheadBytes);
    for (std::string_view rest = *text; !rest.empty();) {
      const size_t length = firstCharacter(rest).length;
      items.emplace_back(std::string(rest.substr(0, length)));
      rest.remove_prefix(length);
    }
  } else if (const auto *generator = as<Generator>()) {
    const auto state = std::exchange(generator->state, Generator::State::Exhausted);
    if (state == Generator::State::PartlyRead)
      throw Error("reading on in a generator is not supported; pass it through `list` first");
    if (state == Generator::State::Fresh)
      items = generator->items;
  } else if (defined()) {
    throw Error("cannot loop over {}", describe());
  }
  return items;
}

List Value::itemsOnDemand() const {
  List all = items();
  if (const auto *generator = as<Generator>(); generator && !all.empty())
    generator->state = Generator::State::PartlyRead;
  return all;
}

std::string Value::describe() const {
  if (const auto *undefined = as<Undefined>())
    return "the undefined " + (undefined->name.empty() ? "value" : excerpt(undefined->name));
  if (const auto *object = as<Object>())
    return object->description;
  if (as<List>() && !is(Sequence::Plain))
    return is(Sequence::Tuple) ? "a tuple" : is(Sequence::Range) ? "a range" : "a mapping's view";
  static constexpr std::array kNames{"",           "none",        "a boolean",  "an integer",
                                     "an integer", "a float",     "a string",   "a list",
                                     "a mapping",  "a generator", "a namespace"};
  return kNames[data_.index()];
}

size_t Value::shallowBytes() const {
  if (const auto *list = as<List>())
    return (1 + list->size()) * kValueOverheadBytes;
  return as<Mapping>() ? (1 + mapping().entries().size()) * kValueOverheadBytes : bytes_;
}

std::string Value::hashKey() const {
  if (const auto *text = as<std::string>())
    return '"' + *text;
  if (as<int64_t>())
    return std::to_string(integer());
  if (const auto value = number())
    return *value == 0 ? "0" : fmt::format("{:.20g}", *value);
  if (!defined() || isNone())
    return defined() ? "none" : "undefined";
  if (!is(Sequence::Tuple))
    throw Error("{} cannot be a key", describe());
  std::string key = "(";
  for (const Value &item : *as<List>()) {
    const std::string part = item.hashKey();
    key += fmt::format("{}:{}", part.size(), part);
  }
  return key;
}

bool Value::operator==(const Value &other) const {
  if (number() && other.number())
    return number() == other.number();
  if (!hasSameType(other))
    return false;
  if (as<std::string>())
    return string() == other.string();
  if (isIndexed())
    return *as<List>() == *other.as<List>();
  if (as<List>() || as<Object>())
    throw Error("comparing {} with another is not supported", describe());
  if (as<Mapping>())
    return mapping().entries().size() == other.mapping().entries().size() &&
           std::ranges::all_of(mapping().entries(), [&](const auto &entry) {
             const Value *twin = other.mapping().find(entry.first);
             return twin && *twin == entry.second;
           });
  if (const auto *space = as<Variables *>())
    return *space == *other.as<Variables *>();
  return as<Generator>() == other.as<Generator>();
}

} // namespace llmc::jinja
