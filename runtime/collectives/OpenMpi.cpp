#include "runtime/collectives/OpenMpi.h"

#include <dlfcn.h>

namespace llmc::mpi {
namespace {

constexpr char kSoname[] = "libmpi.so.40";

template <typename Pointer>
Status resolve(const char *symbol, Pointer &pointer) {
  // A program that links MPI itself holds the copies of the variables that the library uses.
  pointer = reinterpret_cast<Pointer>(dlsym(RTLD_DEFAULT, symbol));
  return pointer ? Status() : fail("{} has no {}", kSoname, symbol);
}

} // namespace

Result<Library> Library::load() {
  // Global, because Open MPI's plug-ins look up its symbols.
  if (!dlopen(kSoname, RTLD_NOW | RTLD_GLOBAL))
    return fail("several ranks need Open MPI (the package openmpi-bin): {}", dlerror());
  Library library;
#define LLMC_RESOLVE(name, ...) LLMC_TRY(resolve("MPI_" #name, library.name));
  LLMC_MPI_FUNCTIONS(LLMC_RESOLVE)
#undef LLMC_RESOLVE
#define LLMC_RESOLVE(Type, name, symbol) LLMC_TRY(resolve(symbol, library.name));
  LLMC_MPI_HANDLES(LLMC_RESOLVE)
#undef LLMC_RESOLVE
  return library;
}

std::string Library::describe(int error) const {
  char text[kMaxErrorText] = {};
  int length = 0;
  return Error_string(error, text, &length) == 0 ? text : fmt::format("MPI error {}", error);
}

} // namespace llmc::mpi
