#include "runtime/device/cpu/HostTask.h"

#include "runtime/device/cpu/ThreadPool.h"

namespace llmc {

Result<const cpu::Kernel *> findLibraryKernel(const BoundCommand &command) {
  const std::string &name = command.launch->name;
  const cpu::Kernel *kernel = cpu::findKernel(name);
  if (!kernel)
    return fail("this runtime has no CPU kernel '{}'", name);
  if (const size_t needed = kernel->argumentsNeeded(command.arguments);
      needed != command.arguments.size())
    return fail("the CPU kernel '{}' takes {} arguments, not {}", name, needed,
                command.arguments.size());
  return kernel;
}

void runHostTask(const cpu::Kernel &kernel, const uint64_t *arguments) {
  // A driver's callback cannot report a failure, so it makes do with its own thread.
  static const std::unique_ptr<ThreadPool> pool = [] {
    auto started = ThreadPool::start(0);
    return *(started.ok() ? std::move(started) : ThreadPool::start(1));
  }();
  static std::mutex turn;
  const std::lock_guard lock(turn);
  kernel.run(arguments, *pool);
}

} // namespace llmc
