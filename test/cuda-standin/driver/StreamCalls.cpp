// Entry points for streams, events and graphs.
#include "test/cuda-standin/driver/Context.h"

using namespace llmc::standin;

namespace {

/// Its own type, so that a graph's handle is not taken for an instance's.
struct GraphInstance : Graph {};

uint64_t deviceBytesOf(const Graph &graph) { return graph.nodes.size() * 4096; }

} // namespace

CUresult cuStreamCreate(CUstream *stream, unsigned) {
  return inContext(__func__,
                   [&](Context &context) { context.publish(stream, std::make_shared<Stream>()); });
}

CUresult cuStreamDestroy(CUstream stream) {
  return inContext(__func__, [&](Context &context) {
    if (context.stream(stream).capture)
      fault(CUDA_ERROR_ILLEGAL_STATE, "the stream is still capturing");
    context.destroy<Stream>(stream);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return inContext(__func__,
                   [&](Context &context) { context.queue.finish(context.stream(stream)); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return inContext(__func__, [&](Context &context) {
    Queue::wait(context.stream(stream), *context.find<Event>(event));
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
  return inContext(__func__, [&](Context &context) {
    context.queue.submit(context.stream(stream), {Work::Kind::HostFunction, "a host function",
                                                  [=](const Accessor &) { function(data); }});
  });
}

CUresult cuEventCreate(CUevent *event, unsigned) {
  return inContext(__func__,
                   [&](Context &context) { context.publish(event, std::make_shared<Event>()); });
}

CUresult cuEventDestroy(CUevent event) {
  return inContext(__func__, [&](Context &context) { context.destroy<Event>(event); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return inContext(__func__, [&](Context &context) {
    Queue::record(*context.find<Event>(event), context.stream(stream));
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return inContext(__func__,
                   [&](Context &context) { context.queue.finish(*context.find<Event>(event)); });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return inContext(__func__, [&](Context &context) {
    // The other modes forbid further calls, which nothing here checks.
    if (mode != CU_STREAM_CAPTURE_MODE_RELAXED)
      fault(CUDA_ERROR_NOT_SUPPORTED, "only the relaxed capture mode is known");
    Queue::beginCapture(context.stream(stream));
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  *graph = nullptr;
  return inContext(__func__, [&](Context &context) {
    context.publish(graph, std::make_shared<Graph>(Queue::endCapture(context.stream(stream))));
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return inContext(__func__, [&](Context &context) { context.destroy<Graph>(graph); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *instance, CUgraph graph, unsigned long long) {
  return inContext(__func__, [&](Context &context) {
    context.takeOverhead(deviceBytesOf(*context.find<Graph>(graph)));
    context.publish(instance,
                    std::make_shared<GraphInstance>(GraphInstance{*context.find<Graph>(graph)}));
  });
}

CUresult cuGraphExecDestroy(CUgraphExec instance) {
  return inContext(__func__, [&](Context &context) {
    context.overheadBytes -= deviceBytesOf(*context.find<GraphInstance>(instance));
    context.destroy<GraphInstance>(instance);
  });
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
  return inContext(__func__, [&](Context &context) {
    context.queue.launch(*context.find<GraphInstance>(instance), context.stream(stream));
  });
}
