#include "test/cuda-standin/driver/Queue.h"

#include "test/cuda-standin/Fault.h"

#include <thread>
#include <utility>

namespace llmc::standin {

/// One run of a piece of work. With no work, it only joins its predecessors.
struct Task {
  std::shared_ptr<const Work> work;
  Predecessors known;
  StampSet atEnd;
  bool done = false;
  int unfinishedPredecessors = 0;
  std::vector<std::shared_ptr<Task>> successors;
  Stamp queuedAt = kNever;
  std::string pinnedSourceWhenQueued;
};

struct Capture {
  Graph graph;
  std::vector<Stream *> streams; ///< The first began it. Empty once it has ended.
  bool invalidated = false;
};

namespace {

/// A dependent kernel may start as early as the kernel before it did.
void inherit(Task &task, const Task &predecessor) {
  const bool overlaps = task.work && task.work->kind == Work::Kind::DependentKernel &&
                        predecessor.work && predecessor.work->kind >= Work::Kind::Kernel;
  task.known.atStart.add(overlaps ? predecessor.known.atStart : predecessor.atEnd);
  task.known.afterWait.add(predecessor.atEnd);
}

/// Streams that wait for each other with no work between would otherwise double their lists.
template <typename Item>
void addNew(std::vector<Item> &items, const std::vector<Item> &others) {
  for (const Item &other : others)
    if (std::ranges::find(items, other) == items.end())
      items.push_back(other);
}

[[noreturn]] void breakCapture(Capture &capture, CUresult code, const char *reason) {
  capture.invalidated = true;
  fault(code, "{}", reason);
}

} // namespace

Queue::Queue(GlobalMemory &memory, std::mt19937 &random) : memory_(memory), random_(random) {
  seenByHost_.add(kNever, GlobalMemory::kFirstStamp);
}

std::shared_ptr<Task> Queue::schedule(std::shared_ptr<const Work> work,
                                      const std::vector<std::shared_ptr<Task>> &predecessors) {
  auto task = std::make_shared<Task>(Task{std::move(work), {seenByHost_, seenByHost_}});
  task->queuedAt = memory_.nextStamp();
  if (task->work)
    task->pinnedSourceWhenQueued = task->work->pinnedSource;
  for (const std::shared_ptr<Task> &predecessor : predecessors) {
    if (predecessor->done) {
      inherit(*task, *predecessor);
    } else {
      predecessor->successors.push_back(task);
      ++task->unfinishedPredecessors;
    }
  }
  if (task->unfinishedPredecessors == 0)
    ready_.push_back(task);
  return task;
}

void Queue::submit(Stream &stream, Work work) {
  auto shared = std::make_shared<const Work>(std::move(work));
  if (!stream.capture) {
    stream.tasks = {schedule(std::move(shared), stream.tasks)};
    return;
  }
  if (stream.capture->invalidated)
    fault(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture has already failed");
  std::vector<Graph::Node> &nodes = stream.capture->graph.nodes;
  if (shared->kind == Work::Kind::DependentKernel &&
      std::ranges::any_of(stream.nodes,
                          [&](size_t node) { return nodes[node].work->kind < Work::Kind::Kernel; }))
    breakCapture(*stream.capture, CUDA_ERROR_INVALID_VALUE,
                 "in a graph, a dependent launch may follow only kernels");
  nodes.push_back({std::move(shared), stream.nodes});
  stream.nodes = {nodes.size() - 1};
}

void Queue::record(Event &event, const Stream &stream) { event = Event{stream}; }

void Queue::wait(Stream &stream, const Event &event) {
  if (event.capture && event.capture->streams.empty())
    fault(CUDA_ERROR_INVALID_VALUE, "the event was recorded in a capture that has ended");
  if (event.capture && !stream.capture) {
    stream.capture = event.capture;
    stream.capture->streams.push_back(&stream);
  }
  if (!stream.capture)
    addNew(stream.tasks, event.tasks);
  else if (stream.capture == event.capture)
    addNew(stream.nodes, event.nodes);
  else if (event.capture)
    breakCapture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "the wait joins two captures");
  else if (!event.tasks.empty())
    breakCapture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                 "a capturing stream waits for work outside its capture");
}

void Queue::beginCapture(Stream &stream) {
  if (stream.capture)
    fault(CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
  stream.capture = std::make_shared<Capture>(Capture{.streams = {&stream}});
}

Graph Queue::endCapture(Stream &stream) {
  if (!stream.capture)
    fault(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
  const std::shared_ptr<Capture> capture = stream.capture;
  if (capture->streams.front() != &stream)
    breakCapture(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
                 "a capture must end on the stream that began it");

  const std::vector<Graph::Node> &nodes = capture->graph.nodes;
  std::vector<bool> joined(nodes.size());
  for (const size_t node : stream.nodes)
    joined[node] = true;
  for (size_t node = nodes.size(); node-- > 0;)
    for (const size_t predecessor : nodes[node].predecessors)
      joined[predecessor] = joined[predecessor] || joined[node];
  for (Stream *member : std::exchange(capture->streams, {})) {
    member->capture.reset();
    member->nodes.clear();
  }

  if (capture->invalidated)
    fault(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture failed before its end");
  for (size_t node = 0; node < nodes.size(); ++node)
    if (!joined[node])
      fault(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "{} is on a stream that never rejoins the capture",
            nodes[node].work->name);
  return std::move(capture->graph);
}

void Queue::launch(const Graph &graph, Stream &stream) {
  if (stream.capture)
    breakCapture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                 "a graph cannot be launched during a capture");
  const std::shared_ptr<Task> start = schedule(nullptr, stream.tasks);
  std::vector<std::shared_ptr<Task>> tasks;
  for (const Graph::Node &node : graph.nodes) {
    std::vector<std::shared_ptr<Task>> predecessors{start};
    for (const size_t predecessor : node.predecessors)
      predecessors.push_back(tasks[predecessor]);
    tasks.push_back(schedule(node.work, predecessors));
  }
  tasks.push_back(start);
  stream.tasks = {schedule(nullptr, tasks)};
}

void Queue::checkPinnedSource(const Task &task) const {
  const std::string_view source = task.work->pinnedSource;
  if (source != task.pinnedSourceWhenQueued && lastHostFunction_ < task.queuedAt &&
      !memory_.writtenSince(task.queuedAt, reinterpret_cast<uint64_t>(source.data()),
                            source.size()))
    undefined("race: the host changed its {} bytes of pinned memory while it was queued",
              source.size());
}

void Queue::runOne() {
  std::swap(ready_[random_() % ready_.size()], ready_.back());
  if (const Work *next = ready_.back()->work.get(); next && next->canRun && !next->canRun())
    return std::this_thread::sleep_for(std::chrono::microseconds(50));
  const std::shared_ptr<Task> task = std::move(ready_.back());
  ready_.pop_back();

  task->atEnd = task->known.afterWait;
  if (const Work *work = task->work.get()) {
    try {
      checkPinnedSource(*task);
      const Accessor accessor = memory_.beginWork(work->name, task->known);
      work->run(accessor);
      task->atEnd.add(accessor.workStart, memory_.nextStamp());
      if (work->kind == Work::Kind::HostFunction)
        lastHostFunction_ = accessor.workStart;
    } catch (const Fault &thrown) {
      throw Fault{
          .code = thrown.code, .message = work->name + ": " + thrown.message, .sticky = true};
    }
  }
  task->done = true;
  for (const std::shared_ptr<Task> &successor : std::exchange(task->successors, {})) {
    inherit(*successor, *task);
    if (--successor->unfinishedPredecessors == 0)
      ready_.push_back(successor);
  }
}

void Queue::finish(const Frontier &frontier) {
  if (frontier.capture)
    breakCapture(*frontier.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                 "the host cannot wait for captured work");
  for (const std::shared_ptr<Task> &task : frontier.tasks) {
    while (!task->done)
      runOne();
    seenByHost_.add(task->atEnd);
  }
}

void Queue::finishAll() {
  while (!ready_.empty())
    runOne();
}

} // namespace llmc::standin
