// The job that this process is a rank of: how it is joined, and how it ends.
#pragma once

#include "runtime/collectives/Group.h"

#include <functional>

namespace llmc {

/// Where mpirun or srun has put this process.
struct Launcher {
  std::string_view name;
  int64_t rank = 0, count = 1;
  bool servesMpi = true;

  /// Nothing for a process that stands alone, as the only task of a Slurm step does.
  static std::optional<Launcher> find();
};

/// MPI starts once in a process, so there is at most one, and it is never destroyed.
class World {
public:
  static Result<World *> join(const Launcher &launcher);
  /// Null unless this process has joined, and has not finished.
  static World *current();

  const Group &everyone() const { return *everyone_; }
  /// The same ranks, for what must not be taken for one of everyone's exchanges.
  const Group &aside() const { return *aside_; }
  /// The ranks on this host.
  const Group &neighbours() const { return *neighbours_; }
  /// Those of them that may run on this rank's cores, itself included.
  int64_t ranksSharingCores() const { return ranksSharingCores_; }
  /// `members` ascend. The first call waits for them all.
  const Group &group(const std::vector<int> &members);

  Watch &watch() { return watch_; }
  /// For what is safe to release only once all ranks are known to be idle.
  void releaseAtFinish(std::function<void()> release) { releases_.push_back(std::move(release)); }
  /// Waits for all ranks to finish too. A process that exits or ends MPI without this call makes
  /// it then.
  void finish();

private:
  World(const mpi::Library &mpi, int64_t rank, int64_t timeoutSeconds)
      : mpi_(mpi), watch_(mpi_, rank, timeoutSeconds) {}
  void start();
  void check(int error);
  void countRanksSharingCores();
  void finishBeforeMpiDoes();
  void finishUnasked();

  const mpi::Library mpi_;
  Watch watch_;
  mpi::Comm comm_ = nullptr;
  mpi::Comm spare_ = nullptr; ///< That of aside().
  bool ownsMpi_ = false;      ///< Rather than a program that embeds the runtime.
  std::optional<Group> everyone_, neighbours_, aside_;
  std::map<std::vector<int>, Group> groups_;
  int64_t ranksSharingCores_ = 1;
  std::vector<std::function<void()>> releases_;
};

/// Calls `wait`, which blocks until a step ends. In a job, that must come within the timeout.
template <typename Wait>
auto waitForStep(const Wait &wait) {
  if (World *world = World::current()) {
    const Watch::Waiting waiting = world->watch().waitInStep();
    return wait();
  }
  return wait();
}

} // namespace llmc
