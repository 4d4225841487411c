// Some of a job's ranks, and the exchanges of host memory among them, over MPI.
#pragma once

#include "runtime/collectives/CollectiveCall.h"
#include "runtime/collectives/Ranks.h"
#include "runtime/collectives/Watch.h"

#include <list>

namespace llmc {

/// Every member must make the same calls. Parts lie end to end, in the order of the members. A
/// failure ends the job.
class Group {
public:
  /// MPI counts in an int, so anything larger than this goes in pieces.
  static constexpr int64_t kPieceBytes = int64_t{1} << 30;

  Group(const mpi::Library &mpi, Watch &watch, mpi::Comm comm);

  int64_t size() const { return size_; }
  int64_t place() const { return place_; }
  /// The same group with smaller pieces, through which tests reach the code for huge sizes.
  Group inPiecesOf(int64_t bytes) const;

  /// These two sleep until the others come. The rest spin, and are for members that are on their
  /// way.
  void meet() const;
  void receive(int64_t from, std::vector<std::byte> &message) const;

  void send(int64_t to, std::span<const std::byte> message) const;
  /// Like send(), but never waits.
  void post(int64_t to, std::span<const std::byte> message) const;
  /// Ends once `peer` has taken all and given all, as NCCL's may, however long its own work takes.
  void exchange(int64_t peer, const StageExchange &buffers) const;
  void broadcast(std::span<std::byte> bytes, int64_t root) const;
  void allGather(std::span<const std::byte> part, std::byte *whole) const;
  /// `output` may be the input.
  void allReduce(std::span<const std::byte> input, std::byte *output, Element element,
                 Reduction reduction) const;
  /// A collective of a CPU program.
  void run(const CollectiveCall &call) const;

private:
  struct Posted {
    std::vector<std::byte> piece;
    mpi::Request request = nullptr;
  };

  void check(int error) const;
  bool isDone(mpi::Request &request) const;
  template <typename Body>
  void forEachPiece(int64_t bytes, const Body &body) const;
  /// Sends each member the `bytes` at `input + its place * inputStride`.
  void exchangeInPairs(const std::byte *input, int64_t inputStride, std::byte *output,
                       int64_t bytes) const;
  void reduceScatter(std::span<const std::byte> input, std::byte *output, Element element) const;
  /// Elements of `element` that go through `staging_` at a time.
  int64_t stagedCount(Element element) const;

  const mpi::Library &mpi_;
  Watch &watch_;
  mpi::Comm comm_;
  int size_ = 1, place_ = 0;
  int64_t pieceBytes_ = kPieceBytes;
  /// MPI has no 16-bit floats, so they are summed here as f32, and rounded once.
  mutable std::vector<std::byte> staging_;
  mutable std::list<Posted> posted_; ///< Until MPI has read them.
};

} // namespace llmc
