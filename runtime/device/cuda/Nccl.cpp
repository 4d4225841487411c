#include "runtime/device/cuda/Nccl.h"

#include "runtime/collectives/World.h"

#include <cstdlib>

namespace llmc::cuda {
namespace {

using Communicator = ncclComm *;

/// The part of NCCL 2's binary interface that llmc uses. The CUDA Toolkit lacks its header.
struct Library {
  struct UniqueId {
    char bytes[128];
  };
  static constexpr int kSum = 0, kMax = 2, kByte = 1;
  static constexpr int typeOf(Element element) {
    constexpr int kTypes[] = {7, 9, 6, 2, 8, 4};
    return kTypes[static_cast<int>(element)];
  }

  // Each is nccl and its name, and returns 0 or an error code.
#define LLMC_NCCL_FUNCTIONS(X)                                                                     \
  X(GetUniqueId, UniqueId *)                                                                       \
  X(CommInitRank, Communicator *, int ranks, UniqueId, int rank)                                   \
  X(CommDestroy, Communicator)                                                                     \
  X(AllReduce, const void *, void *, size_t count, int type, int op, Communicator, CUstream)       \
  X(ReduceScatter, const void *, void *, size_t kept, int type, int op, Communicator, CUstream)    \
  X(AllGather, const void *, void *, size_t given, int type, Communicator, CUstream)               \
  X(Send, const void *, size_t count, int type, int peer, Communicator, CUstream)                  \
  X(Recv, void *, size_t count, int type, int peer, Communicator, CUstream)                        \
  X(GroupStart, void)                                                                              \
  X(GroupEnd, void)
// NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration.
#define LLMC_DECLARE(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  LLMC_NCCL_FUNCTIONS(LLMC_DECLARE)
#undef LLMC_DECLARE
  const char *(*GetErrorString)(int) = nullptr;
  const char *(*GetLastError)(Communicator) = nullptr; ///< Of the process: it takes null.

  Status check(int result, std::string_view action) const {
    if (result == 0)
      return {};
    const std::string_view cause = GetLastError(nullptr);
    return fail("{}: NCCL says '{}'{}{}; NCCL_DEBUG=WARN shows more", action,
                GetErrorString(result), cause.empty() ? "" : ": ",
                cause.substr(0, cause.find('\n')));
  }
};

Result<Library> loadLibrary() {
  // Connects every algorithm at the start, rather than in a capture that first meets a size.
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);
  // Graphs run one after another, never beside a plain call, and so need not pay for that order.
  setenv("NCCL_GRAPH_MIXING_SUPPORT", "0", 0);
  // Its log would go to stdout, among the results.
  setenv("NCCL_DEBUG_FILE", "/dev/stderr", 0);
  LLMC_ASSIGN(const SharedLibrary shared, openNccl());
  Library library;
#define LLMC_RESOLVE(name, ...) LLMC_TRY(shared.resolve("nccl" #name, library.name));
  LLMC_NCCL_FUNCTIONS(LLMC_RESOLVE)
  LLMC_RESOLVE(GetErrorString, int)
  LLMC_RESOLVE(GetLastError, Communicator)
#undef LLMC_RESOLVE
  return library;
}

const Result<Library> &library() {
  static const Result<Library> loaded = loadLibrary();
  return loaded;
}

int allToAll(const Library &nccl, const CollectiveCall &call, Communicator communicator,
             CUstream stream) {
  const int64_t part = call.inputBytes / call.ranks;
  int result = nccl.GroupStart();
  for (int peer = 0; peer < call.ranks && result == 0; ++peer) {
    result = nccl.Send(call.input + peer * part, part, Library::kByte, peer, communicator, stream);
    if (result == 0)
      result =
          nccl.Recv(call.output + peer * part, part, Library::kByte, peer, communicator, stream);
  }
  const int ended = nccl.GroupEnd();
  return result != 0 ? result : ended;
}

int enqueue(const Library &nccl, const CollectiveCall &call, Communicator communicator,
            CUstream stream) {
  const int type = Library::typeOf(call.element);
  const int64_t count = call.inputBytes / byteSize(call.element);
  switch (call.kind) {
  case CollectiveKind::AllReduce:
    return nccl.AllReduce(call.input, call.output, count, type, Library::kSum, communicator,
                          stream);
  case CollectiveKind::AllReduceMax:
    return nccl.AllReduce(call.input, call.output, count, type, Library::kMax, communicator,
                          stream);
  case CollectiveKind::ReduceScatter:
    return nccl.ReduceScatter(call.input, call.output, count / call.ranks, type, Library::kSum,
                              communicator, stream);
  case CollectiveKind::AllGather:
    return nccl.AllGather(call.input, call.output, call.inputBytes, Library::kByte, communicator,
                          stream);
  case CollectiveKind::AllToAll:
  case CollectiveKind::Send:
    break;
  }
  return allToAll(nccl, call, communicator, stream);
}

} // namespace

Result<SharedLibrary> openNccl() {
  return SharedLibrary::open({"libnccl.so.2"}).within("several GPUs need NCCL");
}

Result<int> chooseGpu(const Ranks &ranks) {
  if (ranks.localCount() == 1)
    return 0;
  if (ranks.localCount() == ranks.count()) {
    // NCCL would listen on the host's network, and needs one even where ranks share a GPU.
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    setenv("NCCL_IB_DISABLE", "1", 0);
  }
  LLMC_ASSIGN(const Driver *driver, Driver::load());
  int visible = 0;
  LLMC_TRY(driver->check(driver->cuDeviceGetCount(&visible), "counting the GPUs"));
  const int ordinal = static_cast<int>(ranks.localRank() % std::max(visible, 1));
  CUdevice device = 0;
  LLMC_TRY(driver->check(driver->cuDeviceGet(&device, ordinal), "finding a GPU"));

  // Slurm may show each rank a single GPU of its own, so only their identities tell.
  using Identity = std::array<char, sizeof(CUuuid)>;
  CUuuid own;
  LLMC_TRY(driver->check(driver->cuDeviceGetUuid(&own, device), "identifying the GPU"));
  std::vector<Identity> taken(ranks.localCount());
  const Group &neighbours = World::current()->neighbours();
  neighbours.meet();
  neighbours.allGather(std::as_bytes(std::span(own.bytes)),
                       reinterpret_cast<std::byte *>(taken.data()));
  const int64_t gpus = std::ssize(std::set(taken.begin(), taken.end()));
  if (gpus == ranks.localCount())
    return ordinal;

  const char *share = std::getenv("LLMC_SHARE_GPUS");
  if (!share || std::string_view(share) != "1")
    return fail("{} ranks run on this host, which shows them {} GPU{}; use a smaller mesh or more "
                "hosts, or set LLMC_SHARE_GPUS=1 to test slowly on shared ones",
                ranks.localCount(), gpus, gpus == 1 ? "" : "s");
  // NCCL refuses two ranks on one GPU of a host, so each poses as a host.
  setenv("NCCL_HOSTID", fmt::format("llmc-rank-{}", ranks.rank()).c_str(), 1);
  return ordinal;
}

Result<Communicator> Nccl::connect(AxisSet axes) const {
  if (!library().ok())
    return library().status();
  const Library &nccl = *library();
  constexpr std::string_view kAction = "connecting the GPUs";
  const ContextScope scope = gpu_.api();
  Library::UniqueId id{};
  if (ranks_.place(axes) == 0)
    LLMC_TRY(nccl.check(nccl.GetUniqueId(&id), kAction));
  ranks_.broadcast(axes, std::as_writable_bytes(std::span(id.bytes)));
  Communicator communicator = nullptr;
  LLMC_TRY(nccl.check(nccl.CommInitRank(&communicator, static_cast<int>(ranks_.mesh().size(axes)),
                                        id, static_cast<int>(ranks_.place(axes))),
                      kAction));
  // Destroying it waits for its graphs and its other ranks, so a rank that fails must not try.
  World::current()->releaseAtFinish(
      [destroy = nccl.CommDestroy, communicator] { destroy(communicator); });
  return communicator;
}

Status Nccl::rehearse(const Channel &channel, CollectiveKind kind) const {
  constexpr int64_t kPartBytes = 256;
  const int64_t ranks = ranks_.mesh().size(channel.axes), wholeBytes = ranks * kPartBytes;
  LLMC_ASSIGN(const Owned<void *> memory, gpu_.allocate(2 * wholeBytes));
  auto *input = static_cast<std::byte *>(memory.get());
  LLMC_TRY(gpu_.check(gpu_.api()->cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(input), 0,
                                                  wholeBytes, gpu_.queue()),
                      "clearing GPU memory"));
  LLMC_TRY(gpu_.synchronize());
  ranks_.barrier(channel.axes);
  if (kind == CollectiveKind::Send) {
    for (const int64_t stage : {ranks_.stage() - 1, ranks_.stage() + 1})
      if (stage >= 0 && stage < ranks)
        LLMC_TRY(exchange({stage, {{input, kPartBytes}}, {{input + wholeBytes, kPartBytes}}}));
    return gpu_.synchronize();
  }
  LLMC_TRY(launch({.input = input,
                   .output = input + wholeBytes,
                   .kind = kind,
                   .axes = channel.axes,
                   .ranks = ranks,
                   .inputBytes = kind == CollectiveKind::AllGather ? kPartBytes : wholeBytes},
                  channel.stream, gpu_.queue()));
  return gpu_.synchronize();
}

Status Nccl::ready(const Channel &channel, CollectiveKind kind) {
  Connection &connection = connections_[channel];
  if (!connection.communicator) {
    LLMC_ASSIGN(connection.communicator, connect(channel.axes));
  }
  return connection.rehearsed.insert(kind).second ? rehearse(channel, kind) : Status();
}

Status Nccl::launch(const CollectiveCall &call, int32_t stream, CUstream handle) const {
  if (call.inputBytes == 0)
    return {};
  const ContextScope scope = gpu_.api();
  const Communicator communicator = connections_.at({call.axes, stream}).communicator;
  return library()->check(enqueue(*library(), call, communicator, handle), nameOf(call.kind));
}

Status Nccl::exchange(const StageExchange &buffers) const {
  const Library &nccl = *library();
  const ContextScope scope = gpu_.api();
  const Communicator communicator =
      connections_.at({ranks_.mesh().axesNamed(kStageAxis), kBetweenPrograms}).communicator;
  const int peer = static_cast<int>(buffers.stage);
  int result = nccl.GroupStart();
  const auto add = [&](const auto &all, auto call) {
    for (const std::span<std::byte> bytes : all)
      if (result == 0)
        result = call(bytes.data(), bytes.size(), Library::kByte, peer, communicator, gpu_.queue());
  };
  add(buffers.sent, nccl.Send);
  add(buffers.received, nccl.Recv);
  const int ended = nccl.GroupEnd();
  return nccl.check(result != 0 ? result : ended, "handing values between stages");
}

} // namespace llmc::cuda
