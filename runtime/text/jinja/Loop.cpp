#include "runtime/text/jinja/Loop.h"

#include <utility>

namespace llmc::jinja {
namespace {

std::shared_ptr<Loop> running(const std::weak_ptr<Loop> &loop) {
  if (loop.expired())
    throw Error("using `loop` after its end is not supported");
  return loop.lock();
}

} // namespace

bool Loop::has(int64_t index) {
  while (std::ssize(items_) <= index && asked_ < parts_.candidates.size())
    if (const Value &candidate = parts_.candidates[asked_++]; parts_.keeps(candidate))
      items_.push_back(candidate);
  return index >= 0 && index < std::ssize(items_);
}

std::optional<Value> Loop::advance() {
  return has(index_ + 1) ? std::optional(items_[++index_]) : std::nullopt;
}

Value Loop::asValue() {
  const std::weak_ptr<Loop> self = weak_from_this();
  return Object{"a loop",
                [self](const Arguments &given) { return running(self)->callMethod("loop", given); },
                [self](const std::string &name) { return running(self)->attribute(name); }};
}

Value Loop::attribute(const std::string &name) {
  const int64_t fromOne = !name.ends_with('0');
  if (name == "index" || name == "index0")
    return index_ + fromOne;
  if (name == "depth" || name == "depth0")
    return parts_.depth + fromOne;
  if (name == "first" || name == "last")
    return name == "first" ? index_ == 0 : !has(index_ + 1);
  if (name == "previtem" || name == "nextitem") {
    const int64_t index = index_ + (name == "previtem" ? -1 : 1);
    return has(index) ? items_[index] : Undefined{name};
  }
  if (name == "length" || name == "revindex" || name == "revindex0") {
    has(std::ssize(parts_.candidates));
    return int64_t{std::ssize(items_) - (name == "length" ? 0 : index_ + 1 - fromOne)};
  }
  if (name == "cycle" || name == "changed")
    return Object{"a method of a loop", [self = weak_from_this(), name](const Arguments &given) {
                    return running(self)->callMethod(name, given);
                  }};
  return Undefined{name};
}

Value Loop::callMethod(const std::string &name, const Arguments &arguments) {
  if (name == "loop") {
    if (!parts_.recurse)
      throw Error("only a loop that is marked recursive can be called");
    return parts_.recurse(arguments.bind(name, {{"iterable"}})[0]);
  }
  Arguments{{}, arguments.named}.expectNone(name);
  const List &values = arguments.positional;
  if (name == "changed") {
    const std::optional<Value> before = std::exchange(lastChanged_, Value(values));
    return !before || *before != *lastChanged_;
  }
  if (values.empty())
    throw Error("cycle needs values");
  return values[index_ % std::ssize(values)];
}

} // namespace llmc::jinja
