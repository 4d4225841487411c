#include "runtime/device/cpu/SharedObject.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace llmc {

Result<std::unique_ptr<SharedObject>> SharedObject::load(std::string_view elf) {
  std::unique_ptr<SharedObject> object(new SharedObject);
  object->descriptor_ = memfd_create("llmc-code", MFD_CLOEXEC);
  if (object->descriptor_ < 0)
    return fail("cannot load the compiled code: {}", std::strerror(errno));
  while (!elf.empty()) {
    const ssize_t written = write(object->descriptor_, elf.data(), elf.size());
    if (written < 0 && errno != EINTR)
      return fail("cannot load the compiled code: {}", std::strerror(errno));
    elf.remove_prefix(written < 0 ? 0 : written);
  }

  // The code takes its maths and its half-float conversions from the global scope, which lacks them
  // if this runtime was itself loaded with RTLD_LOCAL.
  for (const char *library : {"libm.so.6", "libgcc_s.so.1"})
    dlopen(library, RTLD_NOW | RTLD_GLOBAL);

  const std::string path = fmt::format("/proc/self/fd/{}", object->descriptor_);
  object->handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!object->handle_) {
    std::string_view reason = dlerror();
    if (reason.starts_with(path + ": "))
      reason.remove_prefix(path.size() + 2);
    return fail("cannot load the compiled code: {}", reason);
  }
  return object;
}

SharedObject::~SharedObject() {
  if (handle_)
    dlclose(handle_);
  if (descriptor_ >= 0)
    close(descriptor_);
}

Result<void *> SharedObject::function(const std::string &name) const {
  void *address = dlsym(handle_, name.c_str());
  if (!address)
    return fail("the compiled code has no function '{}'", name);
  return address;
}

} // namespace llmc
