#include "runtime/device/cuda/Libraries.h"

#include "kernels/toolkit/Toolkit.h"

#include <dlfcn.h>

namespace llmc::cuda {

Result<SharedLibrary> SharedLibrary::open(const std::vector<const char *> &sonames) {
  std::string firstError;
  std::vector<std::string> folders = cudaLibraryFolders();
  folders.insert(folders.begin(), "");
  for (const std::string &folder : folders) {
    for (const char *soname : sonames) {
      if (void *handle = dlopen((folder + soname).c_str(), RTLD_NOW | RTLD_LOCAL))
        return SharedLibrary(handle, soname);
      if (firstError.empty())
        firstError = dlerror();
    }
  }
  return Status::failure(firstError);
}

Result<void *> SharedLibrary::find(const char *symbol) const {
  if (void *address = dlsym(handle_, symbol))
    return address;
  return fail("{} is too old: it has no {}", soname_, symbol);
}

} // namespace llmc::cuda
