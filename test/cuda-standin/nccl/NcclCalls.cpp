// NCCL's entry points. A collective is two pieces of queued work: the first sends this rank's
// parts, and the second runs once the other ranks' have come.
#include "runtime/checkpoint/Convert.h"
#include "test/cuda-standin/driver/Context.h"
#include "test/cuda-standin/nccl/Communicator.h"

#include <cstring>
#include <utility>

namespace llmc::standin {
namespace {

// The values of nccl.h.
enum NcclResult : uint8_t { kSuccess = 0, kInvalidUsage = 5 };
enum NcclType : uint8_t { kUint8 = 1, kInt32 = 2, kF16 = 6, kF32 = 7, kF64 = 8, kBf16 = 9 };
enum NcclOp : int8_t { kJoin = -1, kSum = 0, kMax = 2 };

struct UniqueId {
  char bytes[128];
};

struct Connection {
  Communicator communicator;
  bool hasRun = false;
};
/// Queued work and graphs hold copies.
using Handle = std::shared_ptr<Connection>;

struct Part {
  int peer;
  uint64_t address;
  size_t count; ///< Of elements.
};

/// Parts that arrive for one address are reduced, in the order of their peers.
struct Exchange {
  const Handle *handle = nullptr;
  CUstream stream = nullptr;
  std::string name;
  size_t count = 0; ///< Elements in each part of a collective.
  int type = kUint8, op = kJoin;
  std::vector<Part> sent, received;
};

thread_local std::optional<Exchange> grouped;
thread_local std::string lastError;

size_t sizeOf(int type) {
  switch (type) {
  case kUint8:
    return 1;
  case kF16:
  case kBf16:
    return 2;
  case kF64:
    return 8;
  default:
    return 4;
  }
}

template <typename Number>
void combineAs(int op, std::string &total, const std::string &part) {
  for (size_t offset = 0; offset < total.size(); offset += sizeof(Number)) {
    Number left, right;
    std::memcpy(&left, &total[offset], sizeof left);
    std::memcpy(&right, &part[offset], sizeof right);
    left = op == kSum ? left + right : std::max(left, right);
    std::memcpy(&total[offset], &left, sizeof left);
  }
}

void combine(const Exchange &exchange, std::string &total, const std::string &part) {
  if (exchange.op != kSum && exchange.op != kMax)
    fault(CUDA_ERROR_NOT_SUPPORTED, "reduction {} is unknown", exchange.op);
  switch (exchange.type) {
  case kInt32:
    return combineAs<int32_t>(exchange.op, total, part);
  case kF32:
    return combineAs<float>(exchange.op, total, part);
  case kF64:
    return combineAs<double>(exchange.op, total, part);
  case kF16:
  case kBf16:
    break;
  default:
    fault(CUDA_ERROR_NOT_SUPPORTED, "type {} is unknown", exchange.type);
  }
  const DataType half = exchange.type == kF16 ? DataType::F16 : DataType::BF16;
  const auto count = static_cast<int64_t>(exchange.count);
  std::string wideTotal(2 * total.size(), '\0'), widePart = wideTotal;
  convertFloats(half, total.data(), DataType::F32, wideTotal.data(), count);
  convertFloats(half, part.data(), DataType::F32, widePart.data(), count);
  combineAs<float>(exchange.op, wideTotal, widePart);
  convertFloats(DataType::F32, wideTotal.data(), half, total.data(), count);
}

void submit(Context &context, const Exchange &exchange) {
  const Handle connection = *exchange.handle;
  Stream &stream = context.stream(exchange.stream);
  if (stream.capture && !connection->hasRun)
    fault(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a communicator's first use is in a capture");
  connection->hasRun = true;
  GlobalMemory &memory = context.memory;
  // NCCL asks for one order among the collectives of all communicators.
  const uint64_t turn = context.collectiveTurn;
  const auto labelOf = [=](size_t count) {
    return fmt::format("{} of {} elements of type {}, with op {};", exchange.name, count,
                       exchange.type, exchange.op);
  };

  const auto send = [=, &memory](const Accessor &accessor) {
    memory.write(accessor, turn, "busy", 4);
    for (const auto &[peer, address, count] : exchange.sent) {
      const size_t bytes = count * sizeOf(exchange.type);
      std::string part(bytes, '\0');
      if (exchange.op == kJoin)
        memory.copyOut(accessor, part.data(), address, bytes);
      else
        std::memcpy(part.data(), memory.read(accessor, address, bytes), bytes);
      connection->communicator.post(peer, labelOf(count) + part);
    }
  };
  const auto hasArrived = [=] {
    return std::ranges::all_of(exchange.received, [&](const Part &part) {
      return connection->communicator.hasMessage(part.peer);
    });
  };
  const auto receive = [=, &memory](const Accessor &accessor) {
    memory.write(accessor, turn, "idle", 4);
    std::map<uint64_t, std::string> results;
    for (const auto &[peer, address, count] : exchange.received) {
      const std::string label = labelOf(count), message = connection->communicator.take(peer);
      if (!message.starts_with(label))
        undefined("this is {} but rank {} runs {}", label, peer,
                  message.substr(0, message.find(';')));
      const std::string part = message.substr(label.size());
      if (const auto [result, isFirst] = results.try_emplace(address, part); !isFirst)
        combine(exchange, result->second, part);
    }
    for (const auto &[address, result] : results)
      memory.write(accessor, address, result.data(), result.size());
  };
  context.queue.submit(stream, {.kind = Work::Kind::Kernel, .name = exchange.name, .run = send});
  context.queue.submit(
      stream,
      {.kind = Work::Kind::Kernel, .name = exchange.name, .run = receive, .canRun = hasArrived});
}

int guarded(const char *entryPoint, const std::function<void(Context &)> &body) {
  const auto noting = [&](Context &context) {
    try {
      body(context);
    } catch (const Fault &thrown) {
      lastError = thrown.message;
      throw;
    }
  };
  return inContext(entryPoint, noting) == CUDA_SUCCESS ? kSuccess : kInvalidUsage;
}

/// With every peer. `scatters` and `gathers` say which buffer has a part for each.
int withAllPeers(Exchange exchange, const void *input, bool scatters, void *output, bool gathers) {
  const size_t bytes = exchange.count * sizeOf(exchange.type);
  for (int peer = 0; peer < (*exchange.handle)->communicator.size(); ++peer) {
    exchange.sent.push_back(
        {peer, reinterpret_cast<uint64_t>(input) + scatters * peer * bytes, exchange.count});
    exchange.received.push_back(
        {peer, reinterpret_cast<uint64_t>(output) + gathers * peer * bytes, exchange.count});
  }
  return guarded(exchange.name.c_str(), [&](Context &context) { submit(context, exchange); });
}

int addToGroup(std::vector<Part> Exchange::*parts, const void *address, size_t count, int type,
               int peer, const Handle *handle, CUstream stream) {
  return guarded("ncclSend or ncclRecv", [&](Context &) {
    if (grouped && !grouped->handle)
      grouped = {handle, stream, "a group of sends and receives", count, type};
    if (!grouped || grouped->handle != handle || grouped->stream != stream || grouped->type != type)
      fault(CUDA_ERROR_NOT_SUPPORTED, "only groups of like sends and receives are modelled");
    (*grouped.*parts).push_back({peer, reinterpret_cast<uint64_t>(address), count});
  });
}

} // namespace

extern "C" {

const char *ncclGetErrorString(int /*result*/) { return "the stand-in refused"; }

const char *ncclGetLastError(Handle * /*handle*/) { return lastError.c_str(); }

int ncclGetVersion(int *version) {
  *version = 22800;
  return kSuccess;
}

int ncclGetUniqueId(UniqueId *id) {
  const Communicator::Id made = Communicator::newId();
  std::memcpy(id, &made, sizeof made);
  return kSuccess;
}

int ncclCommInitRank(Handle **handle, int size, UniqueId given, int place) {
  return guarded(__func__, [&](Context &context) {
    Communicator::Id id{};
    std::memcpy(&id, &given, sizeof id);
    const char *host = std::getenv("NCCL_HOSTID");
    const std::string gpu = fmt::format("{}/{}", host ? host : "", context.device);
    // Ranks that pose as hosts use the network, and this host may have none but its loopback.
    if (const char *interface = std::getenv("NCCL_SOCKET_IFNAME");
        host && (!interface || std::string_view(interface) != "lo"))
      fault(CUDA_ERROR_INVALID_VALUE, "no socket interface was found");
    if (context.collectiveTurn == 0)
      context.collectiveTurn = context.memory.allocate(4);
    *handle = new Handle(new Connection{{id, size, place, gpu}});
  });
}

int ncclCommDestroy(Handle *handle) {
  if (handle->use_count() > 1) {
    report("ncclCommDestroy would wait for ever for a graph that holds the communicator");
    std::abort();
  }
  delete handle;
  return kSuccess;
}

int ncclAllReduce(const void *input, void *output, size_t count, int type, int op, Handle *handle,
                  CUstream stream) {
  return withAllPeers({handle, stream, __func__, count, type, op}, input, false, output, false);
}

int ncclReduceScatter(const void *input, void *output, size_t count, int type, int op,
                      Handle *handle, CUstream stream) {
  return withAllPeers({handle, stream, __func__, count, type, op}, input, true, output, false);
}

int ncclAllGather(const void *input, void *output, size_t count, int type, Handle *handle,
                  CUstream stream) {
  return withAllPeers({handle, stream, __func__, count, type}, input, false, output, true);
}

int ncclSend(const void *input, size_t count, int type, int peer, Handle *handle, CUstream stream) {
  return addToGroup(&Exchange::sent, input, count, type, peer, handle, stream);
}

int ncclRecv(void *output, size_t count, int type, int peer, Handle *handle, CUstream stream) {
  return addToGroup(&Exchange::received, output, count, type, peer, handle, stream);
}

int ncclGroupStart() {
  grouped.emplace();
  return kSuccess;
}

int ncclGroupEnd() {
  return guarded(__func__, [](Context &context) {
    if (const auto exchange = std::exchange(grouped, std::nullopt); exchange && exchange->handle)
      submit(context, *exchange);
  });
}

} // extern "C"

} // namespace llmc::standin
