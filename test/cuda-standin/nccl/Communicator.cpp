#include "test/cuda-standin/nccl/Communicator.h"

#include "test/cuda-standin/Fault.h"

#include <set>
#include <sstream>

namespace llmc::standin {
namespace {

// MPI's own failures end the process, so its codes need no checking.
const mpi::Library &api() {
  static const mpi::Library library = *mpi::Library::load();
  return library;
}

int jobRank() {
  int rank = 0;
  api().Comm_rank(api().world, &rank);
  return rank;
}

} // namespace

Communicator::Id Communicator::newId() {
  static int made = 0;
  int ranks = 0;
  api().Comm_size(api().world, &ranks);
  return {jobRank(), ++made * ranks + jobRank()};
}

Communicator::Communicator(const Id &id, int size, int place, const std::string &gpu)
    : tag_(id.tag), jobRanks_(size) {
  // The founder hears a line from each member, and sends them all the list.
  const auto read = [&](const std::string &lines) {
    std::istringstream stream(lines);
    std::set<std::string> gpus;
    int member = 0, rank = 0;
    for (std::string name; stream >> member >> rank >> name; gpus.insert(name))
      jobRanks_.at(member) = rank;
    return std::ssize(gpus);
  };
  postToJobRank(id.founder, fmt::format("{} {} {}\n", place, jobRank(), gpu));
  if (jobRank() == id.founder) {
    std::string lines;
    for (int member = 0; member < size; ++member)
      lines += takeFromJobRank(mpi::kAnySource);
    read(lines);
    for (int member = 0; member < size; ++member)
      post(member, lines);
  }
  if (read(takeFromJobRank(id.founder)) < size)
    fault(CUDA_ERROR_INVALID_VALUE, "two ranks of a communicator have the same GPU");
}

void Communicator::postToJobRank(int rank, std::string message) {
  posted_.remove_if([](Posted &posted) {
    int done = 0;
    api().Test(&posted.request, &done, nullptr);
    return done != 0;
  });
  Posted &posted = posted_.emplace_back(Posted{std::move(message)});
  api().Isend(posted.message.data(), static_cast<int>(posted.message.size()), api().byte, rank,
              tag_, api().world, &posted.request);
}

std::string Communicator::takeFromJobRank(int rank) const {
  mpi::Envelope envelope;
  for (int arrived = 0; arrived == 0;)
    api().Iprobe(rank, tag_, api().world, &arrived, &envelope);
  int bytes = 0;
  api().Get_count(&envelope, api().byte, &bytes);
  std::string message(bytes, '\0');
  api().Recv(message.data(), bytes, api().byte, envelope.source, tag_, api().world, nullptr);
  return message;
}

void Communicator::post(int to, std::string message) {
  postToJobRank(jobRanks_.at(to), std::move(message));
}

bool Communicator::hasMessage(int from) {
  int arrived = 0;
  api().Iprobe(jobRanks_.at(from), tag_, api().world, &arrived, nullptr);
  return arrived != 0;
}

std::string Communicator::take(int from) { return takeFromJobRank(jobRanks_.at(from)); }

} // namespace llmc::standin
