#include "runtime/collectives/Group.h"

#include "runtime/checkpoint/Convert.h"

#include <cstring>

namespace llmc {
namespace {

constexpr int64_t kStagingBytes = int64_t{4} << 20;
/// A message's pieces, but for its last, have the first.
constexpr int kMoreTag = 0, kLastTag = 1, kPartTag = 2;

/// Calls `send` with each piece and its tag. An empty message is one piece.
template <typename Send>
void cutMessage(std::span<const std::byte> message, int64_t pieceBytes, const Send &send) {
  for (; std::ssize(message) > pieceBytes; message = message.subspan(pieceBytes))
    send(message.first(pieceBytes), kMoreTag);
  send(message, kLastTag);
}

/// Sleeps for a small share of the time waited so far: a short wait stays short, and a long one
/// costs no core.
template <typename Condition>
void waitUntil(const Condition &isReady) {
  using Clock = std::chrono::steady_clock;
  constexpr Clock::duration kAwake = std::chrono::milliseconds(2);
  constexpr Clock::duration kLongestSleep = std::chrono::milliseconds(5);
  for (const Clock::time_point start = Clock::now(); !isReady();) {
    if (const Clock::duration waited = Clock::now() - start; waited < kAwake)
      std::this_thread::yield();
    else
      std::this_thread::sleep_for(std::min(waited / 64, kLongestSleep));
  }
}

constexpr bool isHalf(Element element) {
  return element == Element::BF16 || element == Element::F16;
}
constexpr Element summedAs(Element element) { return isHalf(element) ? Element::F32 : element; }

DataType typeOfHalf(Element element) {
  return element == Element::BF16 ? DataType::BF16 : DataType::F16;
}

void widen(Element element, const std::byte *input, std::byte *output, int64_t count) {
  if (isHalf(element))
    convertFloats(typeOfHalf(element), input, DataType::F32, output, count);
  else
    std::memcpy(output, input, count * byteSize(element));
}

void narrow(Element element, const std::byte *input, std::byte *output, int64_t count) {
  if (isHalf(element))
    convertFloats(DataType::F32, input, typeOfHalf(element), output, count);
  else
    std::memcpy(output, input, count * byteSize(element));
}

mpi::Datatype datatypeOf(const mpi::Library &mpi, Element element) {
  if (summedAs(element) == Element::F32)
    return mpi.f32;
  if (element == Element::F64)
    return mpi.f64;
  return element == Element::I32 ? mpi.i32 : mpi.i64;
}

mpi::Op opOf(const mpi::Library &mpi, Reduction reduction) {
  if (reduction == Reduction::Sum)
    return mpi.sum;
  return reduction == Reduction::Min ? mpi.min : mpi.max;
}

} // namespace

Group::Group(const mpi::Library &mpi, Watch &watch, mpi::Comm comm)
    : mpi_(mpi), watch_(watch), comm_(comm) {
  check(mpi_.Comm_size(comm_, &size_));
  check(mpi_.Comm_rank(comm_, &place_));
}

Group Group::inPiecesOf(int64_t bytes) const {
  Group group = *this;
  group.pieceBytes_ = bytes;
  return group;
}

void Group::check(int error) const {
  if (error != 0)
    watch_.fail("exchanging data between ranks: " + mpi_.describe(error));
}

bool Group::isDone(mpi::Request &request) const {
  int done = 0;
  check(mpi_.Test(&request, &done, nullptr));
  return done != 0;
}

template <typename Body>
void Group::forEachPiece(int64_t bytes, const Body &body) const {
  for (int64_t offset = 0; offset < bytes; offset += pieceBytes_)
    body(offset, static_cast<int>(std::min(pieceBytes_, bytes - offset)));
}

void Group::meet() const {
  const Watch::Waiting waiting = watch_.waitForHosts();
  mpi::Request request = nullptr;
  check(mpi_.Ibarrier(comm_, &request));
  waitUntil([&] { return isDone(request); });
}

void Group::send(int64_t to, std::span<const std::byte> message) const {
  const Watch::Waiting waiting = watch_.waitForHosts();
  cutMessage(message, pieceBytes_, [&](std::span<const std::byte> piece, int tag) {
    check(mpi_.Send(piece.data(), static_cast<int>(piece.size()), mpi_.byte, static_cast<int>(to),
                    tag, comm_));
  });
}

void Group::post(int64_t to, std::span<const std::byte> message) const {
  posted_.remove_if([&](Posted &earlier) { return isDone(earlier.request); });
  cutMessage(message, pieceBytes_, [&](std::span<const std::byte> piece, int tag) {
    Posted &posted = posted_.emplace_back(Posted{{piece.begin(), piece.end()}});
    check(mpi_.Isend(posted.piece.data(), static_cast<int>(piece.size()), mpi_.byte,
                     static_cast<int>(to), tag, comm_, &posted.request));
  });
}

void Group::exchange(int64_t peer, const StageExchange &buffers) const {
  const Watch::Waiting waiting = watch_.waitForHosts();
  std::vector<mpi::Request> requests;
  const auto start = [&](const auto &all, auto call) {
    for (const std::span<std::byte> bytes : all)
      forEachPiece(std::ssize(bytes), [&](int64_t offset, int count) {
        check(call(&bytes[offset], count, mpi_.byte, static_cast<int>(peer), kPartTag, comm_,
                   &requests.emplace_back()));
      });
  };
  start(buffers.received, mpi_.Irecv);
  start(buffers.sent, mpi_.Issend);
  // A large message moves only while both sides poll, so this must not sleep.
  for (mpi::Request &request : requests)
    while (!isDone(request))
      std::this_thread::yield();
}

void Group::receive(int64_t from, std::vector<std::byte> &message) const {
  const Watch::Waiting waiting = watch_.waitForHosts();
  message.clear();
  for (mpi::Envelope envelope{.tag = kMoreTag}; envelope.tag == kMoreTag;) {
    waitUntil([&] {
      int arrived = 0;
      check(mpi_.Iprobe(static_cast<int>(from), mpi::kAnyTag, comm_, &arrived, &envelope));
      return arrived != 0;
    });
    int bytes = 0;
    check(mpi_.Get_count(&envelope, mpi_.byte, &bytes));
    const size_t offset = message.size();
    message.resize(offset + bytes);
    check(mpi_.Recv(message.data() + offset, bytes, mpi_.byte, envelope.source, envelope.tag, comm_,
                    nullptr));
  }
}

void Group::broadcast(std::span<std::byte> bytes, int64_t root) const {
  forEachPiece(std::ssize(bytes), [&](int64_t offset, int count) {
    check(mpi_.Bcast(&bytes[offset], count, mpi_.byte, static_cast<int>(root), comm_));
  });
}

void Group::exchangeInPairs(const std::byte *input, int64_t inputStride, std::byte *output,
                            int64_t bytes) const {
  std::memmove(output + place_ * bytes, input + place_ * inputStride, bytes);
  for (int distance = 1; distance < size_; ++distance) {
    const int to = (place_ + distance) % size_, from = (place_ + size_ - distance) % size_;
    forEachPiece(bytes, [&](int64_t offset, int count) {
      check(mpi_.Sendrecv(input + to * inputStride + offset, count, mpi_.byte, to, kPartTag,
                          output + from * bytes + offset, count, mpi_.byte, from, kPartTag, comm_,
                          nullptr));
    });
  }
}

void Group::allGather(std::span<const std::byte> part, std::byte *whole) const {
  if (std::ssize(part) * size_ > pieceBytes_)
    return exchangeInPairs(part.data(), 0, whole, std::ssize(part));
  const int count = static_cast<int>(part.size());
  const bool inPlace = part.data() == whole + place_ * part.size();
  check(mpi_.Allgather(inPlace ? mpi::inPlace() : part.data(), count, mpi_.byte, whole, count,
                       mpi_.byte, comm_));
}

int64_t Group::stagedCount(Element element) const {
  staging_.resize(kStagingBytes);
  return std::min(kStagingBytes, pieceBytes_) / byteSize(summedAs(element));
}

void Group::allReduce(std::span<const std::byte> input, std::byte *output, Element element,
                      Reduction reduction) const {
  const auto reduce = [&](const std::byte *from, std::byte *to, int64_t count) {
    check(mpi_.Allreduce(from == to ? mpi::inPlace() : from, to, static_cast<int>(count),
                         datatypeOf(mpi_, element), opOf(mpi_, reduction), comm_));
  };
  const int64_t size = byteSize(element), total = std::ssize(input) / size;
  const int64_t step = isHalf(element) ? stagedCount(element) : pieceBytes_ / size;
  for (int64_t first = 0; first < total; first += step) {
    const int64_t count = std::min(step, total - first);
    if (!isHalf(element)) {
      reduce(&input[first * size], output + first * size, count);
      continue;
    }
    widen(element, &input[first * size], staging_.data(), count);
    reduce(staging_.data(), staging_.data(), count);
    narrow(element, staging_.data(), output + first * size, count);
  }
}

void Group::reduceScatter(std::span<const std::byte> input, std::byte *output,
                          Element element) const {
  const auto reduce = [&](const void *from, std::byte *to, int64_t count) {
    check(mpi_.Reduce_scatter_block(from, to, static_cast<int>(count), datatypeOf(mpi_, element),
                                    mpi_.sum, comm_));
  };
  const int64_t size = byteSize(element), part = std::ssize(input) / size / size_;
  // MPI would copy a larger input whole, into memory that it allocates.
  if (!isHalf(element) && std::ssize(input) <= std::min(kStagingBytes, pieceBytes_))
    return reduce(input.data(), output, part);
  const int64_t step = std::max<int64_t>(stagedCount(element) / size_, 1);
  for (int64_t first = 0; first < part; first += step) {
    const int64_t count = std::min(step, part - first);
    for (int64_t member = 0; member < size_; ++member)
      widen(element, &input[(member * part + first) * size],
            &staging_[member * count * byteSize(summedAs(element))], count);
    reduce(mpi::inPlace(), staging_.data(), count);
    narrow(element, staging_.data(), output + first * size, count);
  }
}

void Group::run(const CollectiveCall &call) const {
  if (call.inputBytes == 0)
    return;
  const Watch::Waiting waiting = watch_.waitInStep();
  const std::span input(call.input, call.inputBytes);
  switch (call.kind) {
  case CollectiveKind::AllReduce:
    return allReduce(input, call.output, call.element, Reduction::Sum);
  case CollectiveKind::AllReduceMax:
    return allReduce(input, call.output, call.element, Reduction::Max);
  case CollectiveKind::AllGather:
    return allGather(input, call.output);
  case CollectiveKind::ReduceScatter:
    return reduceScatter(input, call.output, call.element);
  case CollectiveKind::AllToAll:
    return exchangeInPairs(call.input, call.inputBytes / size_, call.output,
                           call.inputBytes / size_);
  case CollectiveKind::Send:
    break;
  }
}

} // namespace llmc
