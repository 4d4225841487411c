// Errors as values. Bad input returns a Status; only our own bugs assert.
#pragma once

#include <fmt/core.h>

#include <cassert>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace llmc {

/// Whose problem a failure is, for callers that answer each kind in their own way.
enum class ErrorKind : uint8_t {
  Other,
  InvalidRequest, ///< A prompt or a setting was refused. The model is still good.
  TooLong,        ///< The same for a prompt that leaves no room for an answer.
  NoSuchModel,    ///< The same for a request that names what is not loaded.
  NotFinite,      ///< The model gave this request NaN or infinity. Others may succeed.
  Device,         ///< The model can run no more steps.
};

/// Success, or one line that names the cause of a failure.
class [[nodiscard]] Status {
public:
  Status() = default;
  static Status failure(std::string message);

  bool ok() const { return !failure_; }
  const std::string &message() const { return failure_->message; }
  ErrorKind kind() const { return failure_->kind; }
  /// Printable lines that say more than the message, such as an excerpt of a file.
  const std::string &details() const { return failure_->details; }

  /// Puts "context: " before a failure's message.
  Status within(std::string_view context) const;
  // Like `within`, these leave a success as it is.
  Status as(ErrorKind kind) const;
  Status withDetails(std::string details) const;

private:
  struct Failure {
    std::string message, details;
    ErrorKind kind = ErrorKind::Other;
  };

  template <typename Change>
  Status changed(Change change) const;

  std::shared_ptr<const Failure> failure_;
};

template <typename... Args>
Status fail(fmt::format_string<Args...> format, Args &&...args) {
  return Status::failure(fmt::format(format, std::forward<Args>(args)...));
}

/// A value, or the failure that kept it from being made.
template <typename T>
class [[nodiscard]] Result {
public:
  template <typename U = T>
    requires std::is_convertible_v<U &&, T>
  Result(U &&value) : value_(std::in_place, std::forward<U>(value)) {}
  Result(Status status) : status_(std::move(status)) { assert(!status_.ok()); }

  bool ok() const { return value_.has_value(); }
  const Status &status() const { return status_; }

  T &operator*() & { return *value_; }
  const T &operator*() const & { return *value_; }
  T &&operator*() && { return *std::move(value_); }
  T *operator->() { return &*value_; }
  const T *operator->() const { return &*value_; }

  Result within(std::string_view context) && {
    status_ = status_.within(context);
    return std::move(*this);
  }

private:
  Status status_;
  std::optional<T> value_;
};

} // namespace llmc

/// Returns a failed Status from the enclosing function.
#define LLMC_TRY(expression)                                                                       \
  do {                                                                                             \
    if (::llmc::Status tried = (expression); !tried.ok())                                          \
      return tried;                                                                                \
  } while (false)

/// `LLMC_ASSIGN(auto file, open(path));` unwraps a Result or returns its failure.
#define LLMC_ASSIGN(target, expression)                                                            \
  LLMC_ASSIGN_VIA(LLMC_JOIN(result, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` is a declaration.
#define LLMC_ASSIGN_VIA(result, target, expression)                                                \
  auto result = (expression);                                                                      \
  if (!result.ok())                                                                                \
    return result.status();                                                                        \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define LLMC_JOIN(left, right) LLMC_JOIN_EXPANDED(left, right)
#define LLMC_JOIN_EXPANDED(left, right) left##right
