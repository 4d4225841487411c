#include "runtime/text/jinja/Members.h"

#include "runtime/text/Unicode.h"
#include "runtime/text/jinja/Methods.h"
#include "runtime/text/jinja/Operators.h"

namespace llmc::jinja {
namespace {

constexpr char kMethod[] = "the method ";

/// All that Python has, supported or not: a template can ask whether they are defined.
struct Attributes {
  std::string_view methods;
  std::string_view changing; ///< The sandbox makes these undefined.
  std::string_view data;
};

Attributes attributesOf(const Value &object) {
  if (object.as<Mapping>())
    return {" copy fromkeys get items keys values ", " clear pop popitem setdefault update "};
  if (object.as<std::string>())
    return {" capitalize casefold center count encode endswith expandtabs find format format_map "
            "index isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric "
            "isprintable isspace istitle isupper join ljust lower lstrip maketrans partition "
            "removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip split "
            "splitlines startswith strip swapcase title translate upper zfill "};
  if (object.is(Sequence::Plain))
    return {" copy count index ", " append clear extend insert pop remove reverse sort "};
  if (object.isIndexed())
    return {" count index ", "", object.is(Sequence::Range) ? " start step stop " : ""};
  if (object.isInteger())
    return {" as_integer_ratio bit_count bit_length conjugate from_bytes to_bytes ", "",
            " denominator imag numerator real "};
  if (object.as<double>())
    return {" as_integer_ratio conjugate fromhex hex is_integer ", "", " imag real "};
  // Those of macros, of joiners and of `dict`. A method has none, so `schema.items.name` is
  // undefined.
  if (object.as<Object>() && !object.as<Object>()->description.starts_with(kMethod))
    return {"", "", " arguments caller catch_kwargs catch_varargs fromkeys name sep used "};
  return {};
}

std::optional<Value> findAttribute(const Value &object, const std::string &name) {
  if (Variables *const *space = object.as<Variables *>())
    if (const auto found = (*space)->find(name); found != (*space)->end())
      return found->second;
  if (const auto *callable = object.as<Object>(); callable && callable->attribute)
    return callable->attribute(name);
  const Attributes attributes = attributesOf(object);
  if (isListed(name, attributes.data))
    throw Error("the attribute {} of {} is not supported", excerpt(name), object.describe());
  if (isListed(name, attributes.changing))
    return Undefined{name};
  if (!isListed(name, attributes.methods))
    return std::nullopt;
  const auto call = [object, name](const Arguments &arguments) {
    return callMethod(object, name, arguments);
  };
  return Value(Object{kMethod + excerpt(name), call}, object);
}

std::optional<Value> findItem(const Value &object, const Value &key) {
  if (!object.defined())
    throw Error("cannot look inside {}", object.describe());
  if (const auto *mapping = object.as<Mapping>()) {
    const Value *value =
        key.is(Sequence::Plain) || key.as<Mapping>() ? nullptr : mapping->find(key);
    return value ? std::optional(*value) : std::nullopt;
  }
  if (!key.isInteger() || (!object.isIndexed() && !object.as<std::string>()))
    return std::nullopt;
  const int64_t length = lengthOf(object);
  const int64_t index = key.integer() < 0 ? key.integer() + length : key.integer();
  if (index < 0 || index >= length)
    return Undefined{fmt::format("[{}]", key.integer())};
  return object.as<List>() ? (*object.as<List>())[index]
                           : getSlice(object, index, index + 1, nullptr);
}

} // namespace

bool isListed(std::string_view word, std::string_view words) {
  if (word.empty() || word.find(' ') != word.npos)
    return false;
  for (size_t at = 0; (at = words.find(word, at + 1)) != words.npos;)
    if (words[at - 1] == ' ' && words[at + word.size()] == ' ')
      return true;
  return false;
}

Value getAttribute(const Value &object, const Value &name) {
  if (std::optional<Value> attribute = findAttribute(object, name.string()))
    return *std::move(attribute);
  return findItem(object, name).value_or(Undefined{name.string()});
}

Value getItem(const Value &object, const Value &key) {
  if (std::optional<Value> item = findItem(object, key))
    return *std::move(item);
  const auto *name = key.as<std::string>();
  return name ? findAttribute(object, *name).value_or(Undefined{*name}) : Value();
}

} // namespace llmc::jinja
