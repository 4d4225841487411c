// This process's place in a mesh, and what its host exchanges with the other ranks' hosts.
#pragma once

#include "runtime/artifact/Mesh.h"

#include <span>

namespace llmc {

class Group;

enum class Reduction : uint8_t { Sum, Min, Max };

/// A cheap value. One rank alone needs no MPI, and its exchanges are trivial.
///
/// An exchange is among this rank's group on `axes`, all of whom must call it, in the same order
/// and from one thread. It takes any size, and waits asleep for as long as the others are busy. It
/// cannot fail: if a rank is lost, the whole job ends.
class Ranks {
public:
  Ranks() = default;
  /// For a mesh of several ranks, joins the job that mpirun or srun started.
  static Result<Ranks> join(const Mesh &mesh);

  const Mesh &mesh() const { return mesh_; }
  int64_t rank() const { return rank_; }
  int64_t count() const { return mesh_.ranks(); }
  /// Rank 0 reads the input, prints and saves.
  bool leads() const { return rank_ == 0; }
  AxisSet all() const { return mesh_.allAxes(); }
  int64_t place(AxisSet axes) const { return mesh_.place(rank_, axes); }
  int64_t replica() const { return place(mesh_.axesNamed(kBatchAxis)); }
  int64_t stage() const { return place(mesh_.axesNamed(kStageAxis)); }
  bool isOnLastStage() const { return stage() == mesh_.stages() - 1; }
  /// One rank speaks for each replica's results: the first of its last stage.
  int64_t speakerOf(int64_t replica) const {
    return ((replica + 1) * mesh_.stages() - 1) * mesh_.ranksPerStage();
  }
  bool speaks() const { return rank_ == speakerOf(replica()); }
  /// This rank's place among those on its host, and their number.
  int64_t localRank() const { return localRank_; }
  int64_t localCount() const { return localCount_; }

  /// A step that waits too long for a rank is a stall, so call this after work that may keep one
  /// rank much longer than the others, such as saving.
  void barrier(AxisSet axes) const;
  /// Gives everyone the bytes of the rank at place `root`. A string is resized to fit.
  void broadcast(AxisSet axes, std::span<std::byte> bytes, int64_t root = 0) const;
  void broadcast(AxisSet axes, std::string &bytes, int64_t root = 0) const;
  /// In place. Every rank gets the same bits.
  void reduce(AxisSet axes, Reduction reduction, std::span<double> values) const;
  void reduce(AxisSet axes, Reduction reduction, std::span<int64_t> values) const;
  template <typename Number>
  Number reduced(AxisSet axes, Reduction reduction, Number value) const {
    reduce(axes, reduction, std::span(&value, 1));
    return value;
  }
  /// Among all ranks: the failure of the first that has one, or else success.
  Status agree(const Status &own) const;

  /// Messages between two ranks arrive in order. Sending may wait for the receiver.
  void send(int64_t rank, std::span<const std::byte> message) const;
  /// Never waits. A long message may not arrive until this rank next waits for another.
  void post(int64_t rank, std::span<const std::byte> message) const;
  void receive(int64_t rank, std::vector<std::byte> &message) const;

  /// For devices. Only for a group of several ranks, all of whom must ask the first time.
  const Group &group(AxisSet axes) const;

private:
  /// Waits for the group. Null if this rank is all of it.
  const Group *meet(AxisSet axes) const;

  Mesh mesh_;
  int64_t rank_ = 0, localRank_ = 0, localCount_ = 1;
};

} // namespace llmc
