// Streams, events and graphs. Work runs only when the host waits for it, and work that nothing
// orders runs in a seeded order.
#pragma once

#include "test/cuda-standin/machine/GlobalMemory.h"

#include <functional>
#include <random>

namespace llmc::standin {

struct Work {
  enum class Kind : uint8_t { Copy, HostFunction, Kernel, DependentKernel };
  Kind kind = Kind::Copy;
  std::string name;
  std::function<void(const Accessor &)> run;
  /// Pinned memory that it reads, which the host must leave alone while it is queued.
  std::string_view pinnedSource;
  /// For work that needs another process: false until it can go ahead.
  std::function<bool()> canRun;
};

struct Graph {
  struct Node {
    std::shared_ptr<const Work> work;
    std::vector<size_t> predecessors;
  };
  std::vector<Node> nodes;
};

struct Task;
struct Capture;

/// The work that a stream's next work will follow, or that an event stands for.
struct Frontier {
  std::vector<std::shared_ptr<Task>> tasks;
  std::shared_ptr<Capture> capture; ///< If set, `nodes` of its graph count in place of `tasks`.
  std::vector<size_t> nodes;
};

struct Stream : Frontier {};
struct Event : Frontier {};

class Queue {
public:
  Queue(GlobalMemory &memory, std::mt19937 &random);

  void submit(Stream &stream, Work work);
  static void record(Event &event, const Stream &stream);
  static void wait(Stream &stream, const Event &event);

  static void beginCapture(Stream &stream);
  static Graph endCapture(Stream &stream);
  void launch(const Graph &graph, Stream &stream);

  /// A fault in any work is thrown as a sticky one.
  void finish(const Frontier &frontier);
  void finishAll();

private:
  std::shared_ptr<Task> schedule(std::shared_ptr<const Work> work,
                                 const std::vector<std::shared_ptr<Task>> &predecessors);
  void runOne();
  void checkPinnedSource(const Task &task) const;

  GlobalMemory &memory_;
  std::mt19937 &random_;
  std::vector<std::shared_ptr<Task>> ready_;
  StampSet seenByHost_; ///< Comes before all that is queued from now on.
  Stamp lastHostFunction_ = kNever;
};

} // namespace llmc::standin
