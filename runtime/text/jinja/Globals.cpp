#include "runtime/base/Printable.h"
#include "runtime/text/Unicode.h"
#include "runtime/text/jinja/Builtins.h"
#include "runtime/text/jinja/Operators.h"
#include "runtime/text/jinja/Printing.h"

#include <utility>

namespace llmc::jinja {
namespace {

Value range(const Arguments &arguments) {
  constexpr size_t kSandboxLimit = 100'000;
  auto [start, stop, step] = arguments.bind("range", {{""}, {"", int64_t{0}}, {"", int64_t{1}}});
  if (arguments.positional.size() == 1)
    std::swap(start, stop);
  const int64_t stride = step.integer(), end = stop.integer();
  if (stride == 0)
    throw Error("a range's step is 0");
  List numbers;
  for (__int128 at = start.integer(); stride > 0 ? at < end : at > end; at += stride) {
    if (numbers.size() == kSandboxLimit)
      throw Error("a range is longer than the limit of {}", kSandboxLimit);
    numbers.emplace_back(static_cast<int64_t>(at));
  }
  return {std::move(numbers), Sequence::Range};
}

Value makeDict(const Arguments &arguments) {
  const auto [source] = Arguments{arguments.positional}.bind("dict", {{"", List()}});
  if (!source.defined())
    throw Error("cannot make a mapping of {}", source.describe());
  Mapping mapping = source.as<Mapping>() ? source.mapping() : Mapping();
  for (const Value &entry : source.as<Mapping>() ? List() : source.items()) {
    const List pair = unpack(entry, 2);
    mapping.set(pair[0], pair[1]);
  }
  for (const auto &[name, value] : arguments.named)
    mapping.set(name, value);
  return mapping;
}

Value makeJoiner(const Arguments &arguments) {
  const Value separator = arguments.bind("joiner", {{"sep", std::string(", ")}})[0];
  const auto call = [separator, used = std::make_shared<bool>()](const Arguments &given) {
    given.expectNone("a joiner");
    return std::exchange(*used, true) ? separator : std::string();
  };
  return {Object{"a joiner", call}, separator};
}

Value raiseException(const Arguments &arguments) {
  const auto [message] = arguments.bind("raise_exception", {{"message"}});
  throw Error("{}", printable(replaceAll(toText(message), "\n", " ")));
}

Value formatTime(LocalTime now, const Arguments &arguments) {
  const std::string format = arguments.bind("strftime_now", {{"format"}})[0].string();
  const std::time_t seconds = now.time_since_epoch() / std::chrono::seconds(1);
  const auto microseconds = now.time_since_epoch().count() % 1'000'000;
  std::tm local{};
  gmtime_r(&seconds, &local);
  // Python has %f, and its time has no zone. With the dot, an empty result can only be an overflow.
  std::string forC = ".";
  for (size_t at = 0; at < format.size(); ++at) {
    const char code = format[at] == '%' && at + 1 < format.size() ? format[++at] : '\0';
    if (code == 'f')
      forC += fmt::format("{:06}", microseconds);
    else if (code != 'z' && code != 'Z')
      forC += code ? std::string{'%', code} : std::string{format[at]};
  }
  std::array<char, 1024> buffer;
  const std::string text(buffer.data(),
                         std::strftime(buffer.data(), buffer.size(), forC.c_str(), &local));
  if (text.empty() || !checkUtf8(text).ok())
    throw Error("cannot format the time as {}", excerpt(format));
  return text.substr(1);
}

} // namespace

Value strftimeNow(const WallClock &clock) {
  return Object{"a function",
                [clock](const Arguments &arguments) { return formatTime(clock(), arguments); }};
}

Variables globalFunctions(std::forward_list<Variables> &namespaces) {
  Variables globals;
  const auto add = [&](const char *name, std::function<Value(const Arguments &)> call) {
    globals[name] = Object{"a function", std::move(call)};
  };
  add("range", range);
  add("dict", makeDict);
  add("joiner", makeJoiner);
  add("raise_exception", raiseException);
  add("namespace", [&namespaces](const Arguments &arguments) -> Value {
    const Value members = makeDict(arguments);
    Variables &space = namespaces.emplace_front();
    for (const auto &[name, value] : members.mapping().entries())
      setMember(space, name.string(), value);
    return &space;
  });
  for (const char *name : {"cycler", "lipsum"})
    add(name, [name](const Arguments &) -> Value {
      throw Error("the function {} is not supported", excerpt(name));
    });
  return globals;
}

void setMember(Variables &space, const std::string &name, const Value &value) {
  if (name.starts_with('_'))
    throw Error("a namespace cannot hold {}, which starts with an underscore", excerpt(name));
  space[name] = value;
}

} // namespace llmc::jinja
