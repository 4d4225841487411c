// The host as a device. Everything happens at once and in list order, so fences have nothing left
// to do. Only copies to and from the store run beside the rest.
#include "kernels/cpu/InstructionSet.h"
#include "kernels/cpu/Limits.h"
#include "runtime/collectives/World.h"
#include "runtime/device/cpu/FileStore.h"
#include "runtime/device/cpu/FileStreams.h"
#include "runtime/device/cpu/HostResources.h"
#include "runtime/device/cpu/HostTask.h"
#include "runtime/device/cpu/SharedObject.h"
#include "runtime/device/cpu/ThreadPool.h"

#include <unistd.h>

#include <cstring>

namespace llmc {
namespace {

DeviceAddress addressOf(const void *pointer) { return reinterpret_cast<DeviceAddress>(pointer); }

class PassedFence final : public Fence {
public:
  Status record() override { return {}; }
  Status wait() override { return {}; }
};

/// A borrowed command, and the function that it calls.
struct ResolvedCommand {
  using CompiledKernel = void (*)(const uint64_t *arguments, int64_t begin, int64_t end);
  const BoundCommand *command;
  const cpu::Kernel *library = nullptr;
  CompiledKernel compiled = nullptr;
  const Group *group = nullptr; ///< Of a collective.
};

class CommandList final : public Executable {
public:
  CommandList(std::vector<ResolvedCommand> commands, std::span<const BoundCommand> bound,
              ThreadPool &pool, const Mesh &mesh, Traffic &traffic)
      : commands_(std::move(commands)), fileStreams_(bound), pool_(pool), mesh_(mesh),
        traffic_(traffic) {}

  Status launch() override {
    fileStreams_.start();
    return fileStreams_.finish(runOwnCommands());
  }

private:
  Status runOwnCommands() {
    for (const auto &[command, library, compiled, group] : commands_) {
      if (fileStreams_.runs(*command))
        continue;
      const uint64_t *arguments = command->arguments.data();
      if (library)
        library->run(arguments, pool_);
      else if (group)
        LLMC_TRY(exchange(*group, *command));
      else if (compiled)
        pool_.split(command->grid[0], command->launch->threads,
                    [&](int64_t begin, int64_t end) { compiled(arguments, begin, end); });
      else if (command->kind == Command::Kind::Copy)
        LLMC_TRY(moveBytes(arguments[1], arguments[0], arguments[2]));
      else if (command->kind == Command::Kind::Clear)
        LLMC_TRY(zeroBytes(arguments[0], arguments[1]));
      else
        LLMC_TRY(fileStreams_.pass(*command));
    }
    return {};
  }

  Status exchange(const Group &group, const BoundCommand &command) {
    LLMC_ASSIGN(const CollectiveCall call, CollectiveCall::read(command.arguments, mesh_));
    traffic_.add(call);
    group.run(call);
    return {};
  }

  std::vector<ResolvedCommand> commands_;
  FileStreams fileStreams_;
  ThreadPool &pool_;
  const Mesh &mesh_;
  Traffic &traffic_;
};

class CpuDevice final : public Device {
public:
  CpuDevice(std::shared_ptr<ThreadPool> pool, const Ranks &ranks) : pool_(std::move(pool)) {
    ranks_ = ranks;
  }

  const std::shared_ptr<ThreadPool> &pool() const { return pool_; }

  std::string name() const override {
    return fmt::format("{} with {}, {} thread{}", processorName(),
                       cpu::currentInstructionSet().name, pool_->count(),
                       pool_->count() == 1 ? "" : "s");
  }
  Result<int64_t> freeBytes() override {
    LLMC_ASSIGN(const int64_t available, availableMemory());
    return available / ranks_.localCount();
  }
  bool needsFixedSizes() const override { return false; }

  Result<std::unique_ptr<Allocation>> allocate(int64_t bytes) override {
    LLMC_ASSIGN(auto memory, HostMemory::map(bytes));
    return memory;
  }
  Result<std::unique_ptr<Allocation>> allocatePinned(int64_t bytes) override {
    return allocate(bytes);
  }
  Result<std::unique_ptr<Allocation>> allocateStore(int64_t bytes) override {
    return createFileStore(bytes);
  }
  bool isHostPointer(DeviceAddress address) const override { return !isInFileStore(address); }

  Status upload(DeviceAddress destination, const void *source, int64_t bytes) override {
    return moveBytes(destination, addressOf(source), bytes);
  }
  Status download(void *destination, DeviceAddress source, int64_t bytes) override {
    return moveBytes(addressOf(destination), source, bytes);
  }
  Status copy(DeviceAddress destination, DeviceAddress source, int64_t bytes) override {
    return moveBytes(destination, source, bytes);
  }
  Status zero(DeviceAddress destination, int64_t bytes) override {
    return zeroBytes(destination, bytes);
  }
  Result<std::unique_ptr<Fence>> makeFence() override { return std::make_unique<PassedFence>(); }
  Status synchronize() override { return {}; }

  Status loadCode(std::span<const CodeModule> modules, std::string_view architecture) override {
    LLMC_TRY(checkHostRuns(architecture));
    if (modules.size() > 1)
      return fail("CPU code must be one module, not {}", modules.size());
    if (modules.empty()) {
      code_ = nullptr;
      return {};
    }
    LLMC_ASSIGN(auto object, SharedObject::load(modules[0].binary));
    code_ = loaded_.emplace_back(std::move(object)).get();
    return {};
  }

  Result<uint64_t> functionAddress(const std::string &name) override {
    if (!code_)
      return fail("no compiled code is loaded, so there is no function '{}'", name);
    LLMC_ASSIGN(void *function, code_->function(name));
    return reinterpret_cast<uint64_t>(function);
  }

  Result<std::unique_ptr<Executable>> prepare(std::span<const BoundCommand> commands) override {
    std::vector<ResolvedCommand> resolved;
    for (const BoundCommand &command : commands) {
      LLMC_ASSIGN(const ResolvedCommand next, resolve(command));
      resolved.push_back(next);
    }
    return std::make_unique<CommandList>(std::move(resolved), commands, *pool_, ranks_.mesh(),
                                         traffic_);
  }

  Status connect(const ChannelUses &uses) override {
    for (const auto &[channel, kinds] : uses)
      ranks_.group(channel.axes);
    return {};
  }

  Status exchange(const StageExchange &buffers) override {
    const Mesh &mesh = ranks_.mesh();
    traffic_.add(buffers, mesh);
    World::current()->aside().exchange(
        ranks_.rank() + (buffers.stage - ranks_.stage()) * mesh.ranksPerStage(), buffers);
    return {};
  }

  Result<double> measureReadBandwidth() override {
    constexpr int64_t kMebibyte = int64_t{1} << 20;
    const int64_t wanted = std::max(
        {256 * kMebibyte, 8 * sysconf(_SC_LEVEL3_CACHE_SIZE), 32 * kMebibyte * pool_->count()});
    LLMC_ASSIGN(const int64_t available, freeBytes());
    if (wanted > available)
      return fail("measuring the bandwidth needs {} bytes, and {} are free", wanted, available);
    LLMC_ASSIGN(const auto memory, HostMemory::map(roundUp(wanted, kMebibyte)));
    memory->preferHugePages();
    // Unwritten pages would all be one page of zeros. Each thread writes what it will read.
    pool_->split(memory->bytes(), kMebibyte, [&](int64_t begin, int64_t end) {
      std::memset(memory->data() + begin, 1, end - begin);
    });
    return cpu::measureReadRate({memory->data(), static_cast<size_t>(memory->bytes())}, *pool_);
  }

  // Without bf16 instructions, the kernels widen every type to f32.
  Result<double> peakFlops(DataType type) override {
    const bool inBf16 = type == DataType::BF16 && pool_->bf16.instructions;
    return std::max(cpu::measureFmaRate(*pool_), inBf16 ? cpu::measureBf16Rate(*pool_) : 0);
  }

private:
  Result<ResolvedCommand> resolve(const BoundCommand &command) {
    ResolvedCommand resolved{&command};
    if (command.kind == Command::Kind::Copy && command.arguments.size() != 3)
      return fail("a copy takes 3 arguments, not {}", command.arguments.size());
    if (command.kind != Command::Kind::Dispatch && command.kind != Command::Kind::HostTask)
      return resolved;

    const Launch &launch = *command.launch;
    if (isCollective(launch)) {
      LLMC_ASSIGN(const CollectiveCall call,
                  CollectiveCall::read(command.arguments, ranks_.mesh()));
      resolved.group = &ranks_.group(call.axes);
      return resolved;
    }
    if (launch.module == kLibrary) {
      LLMC_ASSIGN(resolved.library, findLibraryKernel(command));
      return resolved;
    }
    if (launch.module != 0)
      return fail("'{}' is in module {}, but CPU code is one module", launch.name, launch.module);
    LLMC_ASSIGN(const uint64_t address, functionAddress(launch.name));
    resolved.compiled = reinterpret_cast<ResolvedCommand::CompiledKernel>(address);
    return resolved;
  }

  std::shared_ptr<ThreadPool> pool_;
  /// Earlier code stays loaded for the commands that were bound to it.
  std::vector<std::unique_ptr<SharedObject>> loaded_;
  const SharedObject *code_ = nullptr;
};

} // namespace

Result<std::unique_ptr<Device>> openCpuDevice(int threads, const Ranks &ranks,
                                              const Device *sibling) {
  if (sibling)
    return std::make_unique<CpuDevice>(static_cast<const CpuDevice *>(sibling)->pool(), ranks);
  LLMC_ASSIGN(auto pool, ThreadPool::start(threads));
  return std::make_unique<CpuDevice>(std::move(pool), ranks);
}

} // namespace llmc
