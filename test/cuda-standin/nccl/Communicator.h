// Carries the stand-in's collectives between processes, over the MPI that the runtime has started.
#pragma once

#include "runtime/collectives/OpenMpi.h"

#include <list>
#include <vector>

namespace llmc::standin {

class Communicator {
public:
  /// What an ncclUniqueId holds.
  struct Id {
    int founder; ///< Its rank in the job.
    int tag;
  };
  static Id newId();

  /// Waits for all members. Faults if two of them have the same `gpu`.
  Communicator(const Id &id, int size, int place, const std::string &gpu);

  int size() const { return static_cast<int>(jobRanks_.size()); }
  /// Never waits. Messages from one member arrive in order.
  void post(int to, std::string message);
  bool hasMessage(int from);
  std::string take(int from);

private:
  struct Posted {
    std::string message;
    mpi::Request request = nullptr;
  };

  void postToJobRank(int rank, std::string message);
  std::string takeFromJobRank(int rank) const;

  int tag_;
  std::vector<int> jobRanks_; ///< By place.
  std::list<Posted> posted_;
};

} // namespace llmc::standin
