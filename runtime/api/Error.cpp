#include "runtime/api/Error.h"

struct llmc_error {
  llmc_error_kind kind;
  std::string message;
};

namespace llmc::api {

llmc_error *errorOf(llmc_error_kind kind, const Status &status) {
  return status.ok() ? nullptr : new llmc_error{kind, status.message()};
}

llmc_error *outOfMemory() {
  // Short enough to lie inside the string.
  static llmc_error error{LLMC_ERROR_MEMORY, "out of memory"};
  return &error;
}

} // namespace llmc::api

llmc_error_kind llmc_error_kind_of(const llmc_error *error) { return error->kind; }

const char *llmc_error_message(const llmc_error *error) { return error->message.c_str(); }

void llmc_error_free(llmc_error *error) {
  if (error != llmc::api::outOfMemory())
    delete error;
}
