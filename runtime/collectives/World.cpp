#include "runtime/collectives/World.h"

#include <sched.h>

#include <charconv>
#include <cstdlib>
#include <utility>

namespace llmc {
namespace {

constexpr int64_t kDefaultTimeoutSeconds = 60, kMaxTimeoutSeconds = 1'000'000;

World *joined = nullptr;
bool finished = false;

std::optional<int64_t> numberIn(const char *variable) {
  const char *value = std::getenv(variable);
  const std::string_view text = value ? value : "";
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    return std::nullopt;
  return number;
}

Result<int64_t> timeoutSeconds() {
  constexpr char kVariable[] = "LLMC_RANK_TIMEOUT";
  const char *text = std::getenv(kVariable);
  if (!text || *text == '\0')
    return kDefaultTimeoutSeconds;
  const int64_t seconds = numberIn(kVariable).value_or(0);
  if (seconds < 1 || seconds > kMaxTimeoutSeconds)
    return fail("{} is '{}', but must be a whole number of seconds from 1 to {}", kVariable, text,
                kMaxTimeoutSeconds);
  return seconds;
}

} // namespace

std::optional<Launcher> Launcher::find() {
  if (const auto count = numberIn("OMPI_COMM_WORLD_SIZE"))
    return Launcher{"mpirun", numberIn("OMPI_COMM_WORLD_RANK").value_or(0), *count};
  if (const int64_t count = numberIn("SLURM_STEP_NUM_TASKS").value_or(1); count > 1)
    return Launcher{"srun", numberIn("SLURM_PROCID").value_or(0), count,
                    numberIn("PMIX_RANK") || numberIn("PMI_RANK")};
  return std::nullopt;
}

World *World::current() { return finished ? nullptr : joined; }

Result<World *> World::join(const Launcher &launcher) {
  if (finished)
    return fail("this process's job has finished");
  if (joined)
    return joined;
  if (!launcher.servesMpi)
    return fail("{} started the ranks without MPI; add --mpi=pmix", launcher.name);
  LLMC_ASSIGN(const int64_t timeout, timeoutSeconds());
  LLMC_ASSIGN(const mpi::Library mpi, mpi::Library::load());
  joined = new World(mpi, launcher.rank, timeout);
  joined->start();
  std::atexit([] { joined->finishUnasked(); });
  return joined;
}

void World::check(int error) {
  if (error != 0)
    watch_.fail("connecting the ranks: " + mpi_.describe(error));
}

void World::start() {
  int started = 0, threading = 0;
  check(mpi_.Initialized(&started));
  ownsMpi_ = started == 0;
  check(ownsMpi_ ? mpi_.Init_thread(nullptr, nullptr, mpi::kThreadMultiple, &threading)
                 : mpi_.Query_thread(&threading));
  if (threading < mpi::kThreadMultiple)
    watch_.fail("llmc needs MPI to be started with MPI_THREAD_MULTIPLE");

  // Communicators inherit the error handler.
  check(mpi_.Comm_dup(mpi_.world, &comm_));
  check(mpi_.Comm_set_errhandler(comm_, mpi_.returnErrors));
  everyone_.emplace(mpi_, watch_, comm_);
  mpi::Comm watchers = nullptr, neighbours = nullptr;
  check(mpi_.Comm_dup(comm_, &watchers));
  watch_.connect(watchers, everyone_->place(), everyone_->size());
  check(mpi_.Comm_dup(comm_, &spare_));
  aside_.emplace(mpi_, watch_, spare_);
  check(mpi_.Comm_split_type(comm_, mpi::kSharedMemory, 0, mpi_.noInfo, &neighbours));
  neighbours_.emplace(mpi_, watch_, neighbours);
  countRanksSharingCores();
  if (!ownsMpi_)
    finishBeforeMpiDoes();
}

/// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF. A heartbeat after that would
/// crash the program.
void World::finishBeforeMpiDoes() {
  const mpi::CopyAttribute neverCopy = [](mpi::Comm, int, void *, void *, void *, int *copied) {
    *copied = 0;
    return 0;
  };
  const mpi::DeleteAttribute onFinalize = [](mpi::Comm, int, void *, void *) {
    joined->finishUnasked();
    return 0;
  };
  int key = 0;
  check(mpi_.Comm_create_keyval(neverCopy, onFinalize, &key, nullptr));
  check(mpi_.Comm_set_attr(mpi_.self, key, nullptr));
}

void World::countRanksSharingCores() {
  cpu_set_t own;
  CPU_ZERO(&own);
  sched_getaffinity(0, sizeof own, &own);
  std::vector<cpu_set_t> all(neighbours_->size());
  neighbours_->allGather(std::as_bytes(std::span(&own, 1)),
                         reinterpret_cast<std::byte *>(all.data()));
  const auto overlaps = [&](cpu_set_t other) {
    CPU_AND(&other, &other, &own);
    return CPU_COUNT(&other) > 0;
  };
  ranksSharingCores_ = std::max<int64_t>(std::ranges::count_if(all, overlaps), 1);
}

const Group &World::group(const std::vector<int> &members) {
  if (std::ssize(members) == everyone_->size())
    return *everyone_;
  if (const auto found = groups_.find(members); found != groups_.end())
    return found->second;
  const Watch::Waiting waiting = watch_.waitForHosts();
  mpi::RankList all = nullptr, some = nullptr;
  mpi::Comm comm = nullptr;
  check(mpi_.Comm_group(comm_, &all));
  check(mpi_.Group_incl(all, static_cast<int>(members.size()), members.data(), &some));
  check(mpi_.Comm_create_group(spare_, some, 0, &comm));
  check(mpi_.Group_free(&some));
  check(mpi_.Group_free(&all));
  return groups_.try_emplace(members, mpi_, watch_, comm).first->second;
}

void World::finishUnasked() {
  // By now CUDA may be gone, and a model may never have been unloaded.
  releases_.clear();
  finish();
}

void World::finish() {
  if (std::exchange(finished, true))
    return;
  int finalized = 0;
  mpi_.Finalized(&finalized);
  if (finalized == 0) {
    watch_.leave();
    aside_->meet();
    const Watch::Waiting waiting = watch_.waitInStep();
    for (const auto &release : releases_)
      release();
    aside_->meet();
  }
  watch_.stop();
  if (ownsMpi_ && finalized == 0)
    mpi_.Finalize();
}

} // namespace llmc
