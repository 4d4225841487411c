#include "runtime/device/cuda/Graph.h"

#include "kernels/abi/LibraryCalls.h"
#include "runtime/device/cpu/HostTask.h"

#include <utility>

namespace llmc::cuda {
namespace {

/// The driver calls `run` on a thread of its own.
struct HostTask {
  const cpu::Kernel *kernel;
  std::vector<uint64_t> arguments;

  static void run(void *task) {
    const auto &self = *static_cast<const HostTask *>(task);
    runHostTask(*self.kernel, self.arguments.data());
  }
};
using Tasks = std::vector<std::unique_ptr<HostTask>>;

/// A dependent launch reads its weights early, so it must not follow what may write one.
bool mayBeOverlapped(const BoundCommand &command) {
  return command.kind == Command::Kind::Dispatch && !isCollective(*command.launch) &&
         command.launch->name != kInterleavePartsKernel;
}

/// A command without work adds no node, so its stream still ends in what it ended in before.
Result<bool> hasWork(const BoundCommand &command) {
  if (command.kind == Command::Kind::Copy || command.kind == Command::Kind::Clear)
    return command.arguments.back() != 0;
  if (command.kind == Command::Kind::Dispatch && command.launch->name == kCublasMatmul)
    return Cublas::hasWork(command);
  return true;
}

class Graph final : public Executable {
public:
  Graph(const Gpu &gpu, CUgraphExec graph, Tasks tasks, Traffic traffic, Traffic &totalTraffic)
      : gpu_(gpu), graph_(graph), tasks_(std::move(tasks)), traffic_(std::move(traffic)),
        totalTraffic_(totalTraffic) {}
  ~Graph() override {
    // A queued run still points at the tasks.
    gpu_.api()->cuStreamSynchronize(gpu_.queue());
    gpu_.api()->cuGraphExecDestroy(graph_);
  }

  Status launch() override {
    totalTraffic_.add(traffic_);
    return gpu_.check(gpu_.api()->cuGraphLaunch(graph_, gpu_.queue()), "launching a graph");
  }

private:
  const Gpu &gpu_;
  CUgraphExec graph_;
  Tasks tasks_;
  Traffic traffic_, &totalTraffic_;
};

class Capture {
public:
  Capture(const Gpu &gpu, Launchers &launchers) : gpu_(gpu), launchers_(launchers) {}

  /// Loads and allocates all that the commands need, which is best not done during a capture.
  Status ready(std::span<const BoundCommand> commands) {
    LLMC_ASSIGN(joint_, gpu_.makeEvent());
    LLMC_ASSIGN(lastCollective_, gpu_.makeEvent());
    LLMC_ASSIGN(streams_[0].handle, gpu_.makeStream());
    for (const BoundCommand &command : commands)
      LLMC_TRY(ready(command));
    return {};
  }

  Result<std::unique_ptr<Executable>> run(std::span<const BoundCommand> commands) {
    const ContextScope api = gpu_.api();
    CUstream origin = streams_[0].handle.get();
    // Relaxed, because cuBLASLt may load and allocate when it first meets a shape.
    LLMC_TRY(check(api->cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_RELAXED)));
    const Status recorded = record(commands);
    // The capture must end even after a failure.
    CUgraph captured = nullptr;
    const Status ended = check(api->cuStreamEndCapture(origin, &captured));
    const Owned<CUgraph> owner(captured, api->cuGraphDestroy);
    LLMC_TRY(recorded);
    LLMC_TRY(ended);

    CUgraphExec graph = nullptr;
    LLMC_TRY(check(api->cuGraphInstantiateWithFlags(&graph, captured, 0)));
    return std::make_unique<Graph>(gpu_, graph, std::move(tasks_), std::move(traffic_),
                                   launchers_.traffic);
  }

private:
  struct Stream {
    Owned<CUstream> handle;
    bool endsInKernel = false;
  };

  Status check(CUresult result) const { return gpu_.check(result, "capturing a graph"); }

  Status ready(const BoundCommand &command) {
    if (!streams_[command.stream].handle) {
      LLMC_ASSIGN(streams_[command.stream].handle, gpu_.makeStream());
    }
    switch (command.kind) {
    case Command::Kind::Dispatch:
      if (isCollective(*command.launch)) {
        LLMC_ASSIGN(const auto call,
                    CollectiveCall::read(command.arguments, launchers_.ranks.mesh()));
        traffic_.add(call);
        return launchers_.nccl.ready({call.axes, command.stream}, call.kind);
      }
      return launchers_.ready(*command.launch, command.stream);
    case Command::Kind::HostTask: {
      LLMC_ASSIGN(const cpu::Kernel *kernel, findLibraryKernel(command));
      tasks_.push_back(std::make_unique<HostTask>(HostTask{kernel, command.arguments}));
      break;
    }
    case Command::Kind::Record: {
      LLMC_ASSIGN(events_[command.event], gpu_.makeEvent());
      break;
    }
    case Command::Kind::Wait:
      if (!events_.contains(command.event))
        return fail("stream {} waits for event {} before it is recorded", command.stream,
                    command.event);
      break;
    case Command::Kind::Copy:
    case Command::Kind::Clear:
      break;
    }
    return {};
  }

  /// Other streams branch from stream 0 at the start, and return to it at the end.
  Status record(std::span<const BoundCommand> commands) {
    const Stream &origin = streams_[0];
    for (const auto &[number, stream] : streams_)
      if (number != 0)
        LLMC_TRY(order(origin, stream));
    for (const BoundCommand &command : commands)
      LLMC_TRY(record(command, streams_[command.stream]));
    for (const auto &[number, stream] : streams_)
      if (number != 0)
        LLMC_TRY(order(stream, origin));
    return {};
  }

  Status order(const Stream &first, const Stream &second) const {
    LLMC_TRY(check(gpu_.api()->cuEventRecord(joint_.get(), first.handle.get())));
    return check(gpu_.api()->cuStreamWaitEvent(second.handle.get(), joint_.get(), 0));
  }

  /// NCCL can deadlock if two communicators' kernels start in another order on another rank. So
  /// collectives run one at a time, in the order of the commands, whatever their streams are.
  Status recordCollective(const BoundCommand &command, CUstream handle) {
    if (collectiveStream_.value_or(command.stream) != command.stream)
      LLMC_TRY(check(gpu_.api()->cuStreamWaitEvent(handle, lastCollective_.get(), 0)));
    collectiveStream_ = command.stream;
    LLMC_TRY(launchers_.nccl.launch(
        *CollectiveCall::read(command.arguments, launchers_.ranks.mesh()), command.stream, handle));
    return check(gpu_.api()->cuEventRecord(lastCollective_.get(), handle));
  }

  Status record(const BoundCommand &command, Stream &stream) {
    const ContextScope api = gpu_.api();
    CUstream handle = stream.handle.get();
    LLMC_ASSIGN(const bool works, hasWork(command));
    if (!works)
      return {};
    const bool followsKernel = std::exchange(stream.endsInKernel, mayBeOverlapped(command));
    switch (command.kind) {
    case Command::Kind::Dispatch:
      if (isCollective(*command.launch))
        return recordCollective(command, handle);
      return command.launch->module == kLibrary
                 ? launchers_.cublas.launch(command, handle)
                 : launchers_.kernels.launch(command, handle, followsKernel);
    case Command::Kind::HostTask:
      return check(api->cuLaunchHostFunc(handle, HostTask::run, tasks_[nextTask_++].get()));
    case Command::Kind::Copy:
      return check(api->cuMemcpyAsync(command.arguments[1], command.arguments[0],
                                      command.arguments[2], handle));
    case Command::Kind::Clear:
      return check(api->cuMemsetD8Async(command.arguments[0], 0, command.arguments[1], handle));
    case Command::Kind::Record:
      stream.endsInKernel = followsKernel;
      return check(api->cuEventRecord(events_[command.event].get(), handle));
    case Command::Kind::Wait:
      return check(api->cuStreamWaitEvent(handle, events_[command.event].get(), 0));
    }
    return {};
  }

  const Gpu &gpu_;
  Launchers &launchers_;
  std::map<int32_t, Stream> streams_;
  std::map<int32_t, Owned<CUevent>> events_;
  Owned<CUevent> joint_, lastCollective_;
  std::optional<int32_t> collectiveStream_; ///< That of the last collective.
  Tasks tasks_;
  size_t nextTask_ = 0;
  Traffic traffic_;
};

} // namespace

Result<std::unique_ptr<Executable>> captureGraph(const Gpu &gpu, Launchers &launchers,
                                                 std::span<const BoundCommand> commands) {
  Capture capture(gpu, launchers);
  LLMC_TRY(capture.ready(commands));
  return capture.run(commands);
}

} // namespace llmc::cuda
