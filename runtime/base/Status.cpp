#include "runtime/base/Status.h"

#include "runtime/base/Printable.h"

namespace llmc {

Status Status::failure(std::string message) {
  Status status;
  // Messages quote names, and programs that embed the runtime print them as they are.
  status.message_ = printableLine(std::move(message));
  return status;
}

Status Status::within(std::string_view context) const {
  return ok() ? Status() : fail("{}: {}", context, message());
}

} // namespace llmc
