#include "runtime/base/Status.h"

#include "runtime/base/Printable.h"

namespace llmc {

Status Status::failure(std::string message) {
  Status status;
  // Messages quote names, and programs that embed the runtime print them as they are.
  status.failure_ = std::make_shared<Failure>(Failure{printableLine(std::move(message))});
  return status;
}

template <typename Change>
Status Status::changed(Change change) const {
  Status status;
  if (failure_) {
    auto copy = std::make_shared<Failure>(*failure_);
    change(*copy);
    status.failure_ = std::move(copy);
  }
  return status;
}

Status Status::within(std::string_view context) const {
  return changed([&](Failure &failure) {
    failure.message = printableLine(fmt::format("{}: {}", context, failure.message));
  });
}

Status Status::as(ErrorKind kind) const {
  return changed([&](Failure &failure) { failure.kind = kind; });
}

Status Status::withDetails(std::string details) const {
  return changed([&](Failure &failure) { failure.details = std::move(details); });
}

} // namespace llmc
