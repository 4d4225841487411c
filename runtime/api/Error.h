// Failures as they cross into C.
#pragma once

#include "runtime/api/llmc.h"
#include "runtime/base/Status.h"

#include <new>

namespace llmc::api {

/// Null if `status` is a success.
llmc_error *errorOf(llmc_error_kind kind, const Status &status);
/// Allocates nothing.
llmc_error *outOfMemory();

/// Returns what `body` returns. An exception must not unwind into C, so it becomes an error.
template <typename Body>
llmc_error *withoutExceptions(llmc_error_kind kind, const Body &body) {
  try {
    try {
      return body();
    } catch (const std::bad_alloc &) {
      throw;
    } catch (const std::exception &exception) {
      return errorOf(kind, fail("{}", exception.what()));
    }
  } catch (const std::bad_alloc &) {
    return outOfMemory();
  }
}

} // namespace llmc::api
