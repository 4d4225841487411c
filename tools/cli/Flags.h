// The kinds of flag that take a value. Numbers are read more strictly than by CLI11, which takes
// 010 for octal, lets "nan" through a range check and wraps a negative seed around.
#pragma once

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include <charconv>
#include <limits>
#include <optional>

namespace llmc {

/// Nothing unless all of `text` is a decimal number that `T` can hold.
template <typename T>
std::optional<T> parseNumber(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

/// `take` stores the value and returns true, or else the flag is refused as not being `expected`.
inline CLI::Option *addValue(CLI::App &command, const std::string &flag,
                             const std::string &typeName, const std::string &help,
                             const std::string &expected,
                             const std::function<bool(const std::string &)> &take) {
  const auto callback = [flag, expected, take](const std::string &text) {
    if (!take(text))
      throw CLI::ValidationError(flag, fmt::format("expected {}, found '{}'", expected, text));
  };
  return command.add_option_function<std::string>(flag, callback, help)->type_name(typeName);
}

/// A number whose range is checked later.
template <typename T>
CLI::Option *addNumber(CLI::App &command, const std::string &flag, const std::string &help,
                       std::function<void(T)> store) {
  const char *expected = std::is_floating_point_v<T> ? "a number"
                         : std::is_signed_v<T>       ? "an integer"
                                                     : "an integer from 0";
  return addValue(command, flag, std::is_integral_v<T> ? "N" : "X", help, expected,
                  [store = std::move(store)](const std::string &text) {
                    const std::optional<T> value = parseNumber<T>(text);
                    if (value)
                      store(*value);
                    return value.has_value();
                  });
}

template <typename T, typename Place>
CLI::Option *addNumber(CLI::App &command, const std::string &flag, Place &place,
                       const std::string &help) {
  return addNumber<T>(command, flag, help, [&place](T value) { place = value; });
}

template <typename T, typename Place>
CLI::Option *addInRange(CLI::App &command, const std::string &flag, Place &place, T least, T most,
                        const std::string &help) {
  constexpr bool kIsWhole = std::is_integral_v<T>;
  return addValue(
      command, flag, kIsWhole ? "N" : "X", help,
      fmt::format("{} from {} to {}", kIsWhole ? "an integer" : "a number", least, most),
      [&place, least, most](const std::string &text) {
        const std::optional<T> value = parseNumber<T>(text);
        if (!value)
          return false;
        const T number = *value;
        const bool isInRange = number >= least && number <= most;
        if (isInRange)
          place = number;
        return isInRange;
      });
}

/// From 1 up. Any limit of its own is checked later.
template <typename T>
CLI::Option *addCount(CLI::App &command, const std::string &flag, T &count,
                      const std::string &help) {
  return addValue(command, flag, "N", help, "an integer of at least 1",
                  [&count](const std::string &text) {
                    count = parseNumber<T>(text).value_or(0);
                    return count >= 1;
                  });
}

/// A rate or a time.
inline CLI::Option *addAmount(CLI::App &command, const std::string &flag, double &amount,
                              const std::string &help) {
  return addInRange<double>(command, flag, amount, 1e-9, 1e12, help);
}

/// One of `names`, which the help lists.
template <typename Names = std::initializer_list<std::string_view>>
CLI::Option *addChoice(CLI::App &command, const std::string &flag, std::string &choice,
                       const Names &names, const std::string &help) {
  return command.add_option(flag, choice, help)
      ->check(CLI::IsMember(std::vector<std::string>(names.begin(), names.end())));
}

/// A path or another name. An empty one, as from a shell variable that is not set, would pass for a
/// flag that is absent.
inline CLI::Option *addName(CLI::App &command, const std::string &flag, std::string &name,
                            const std::string &typeName, const std::string &help) {
  return addValue(command, flag, typeName, help, "a name", [&name](const std::string &text) {
    name = text;
    return !text.empty();
  });
}

} // namespace llmc
