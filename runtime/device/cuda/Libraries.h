// Loads NVIDIA's libraries when they are first needed, so that one build starts on any host.
#pragma once

#include "runtime/base/Status.h"

#include <vector>

namespace llmc::cuda {

/// A shared library that stays loaded until the process ends.
class SharedLibrary {
public:
  /// Opens the first of `sonames` on the loader's path, or else in the CUDA Toolkit.
  static Result<SharedLibrary> open(const std::vector<const char *> &sonames);

  template <typename Function>
  Status resolve(const char *symbol, Function *&function) const {
    LLMC_ASSIGN(void *address, find(symbol));
    function = reinterpret_cast<Function *>(address);
    return {};
  }

private:
  SharedLibrary(void *handle, const char *soname) : handle_(handle), soname_(soname) {}
  Result<void *> find(const char *symbol) const;

  void *handle_;
  const char *soname_;
};

} // namespace llmc::cuda

// For lists of entry points. The headers rename many of them (cuMemAlloc is cuMemAlloc_v2), so a
// name is expanded before it becomes a string.
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is a declarator.
#define LLMC_DECLARE_ENTRY(name) decltype(&::name) name = nullptr;
#define LLMC_RESOLVE_ENTRY(name) LLMC_TRY(library.resolve(LLMC_ENTRY_SYMBOL(name), entries.name));
// NOLINTEND(bugprone-macro-parentheses)
#define LLMC_ENTRY_SYMBOL(name) #name
