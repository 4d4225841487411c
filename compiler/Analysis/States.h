// A scheduled cache as the runtime will keep it.
#pragma once

#include "dialects/Exec/Exec.h"
#include "runtime/artifact/State.h"

namespace llmc {

/// A window that no sequence of `maxLength` can leave is none.
inline StateGroup stateGroupOf(int64_t window, bool perSequence, int64_t maxLength) {
  if (perSequence)
    return {StateKind::PerSequence};
  return window > 0 && window < maxLength ? StateGroup{StateKind::Windowed, window} : StateGroup();
}

inline int64_t pageBytesOf(exec::CacheOp cache) {
  return static_cast<int64_t>(cache.getBytes()) * (cache.getPerSequence() ? 1 : kPageSize);
}

} // namespace llmc
