#pragma once

#include "runtime/base/Json.h"

namespace llmc::server {

/// On one line. A message may quote bytes that are not UTF-8, which are replaced.
inline std::string textOf(const OrderedJson &value) {
  return value.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

} // namespace llmc::server
