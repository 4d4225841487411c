#include "runtime/collectives/Watch.h"

#include "runtime/base/Printable.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace llmc {
namespace {

constexpr int64_t kTicksPerSecond = 10;
constexpr std::chrono::milliseconds kTick{1000 / kTicksPerSecond};
constexpr int64_t kLeastStartSeconds = 60;
/// How long rank 0 may take to come upon another rank's failure by itself, and so to clean up.
constexpr int64_t kOwnFailureTicks = 3 * kTicksPerSecond;
/// Longer messages would not be sent eagerly.
constexpr size_t kMaxMessageBytes = 2048;

} // namespace

void Watch::WaitClock::tick() {
  const uint64_t now = marks;
  ticks = now % 2 == 1 && now == seen ? ticks + 1 : 0;
  seen = now;
}

Watch::Watch(const mpi::Library &mpi, int64_t rank, int64_t timeoutSeconds)
    : mpi_(mpi), timeoutSeconds_(timeoutSeconds), rank_(rank), thread_([this] { run(); }) {}

void Watch::connect(mpi::Comm comm, int64_t rank, int64_t count) {
  const std::lock_guard lock(mutex_);
  comm_ = comm;
  rank_ = rank;
  count_ = count;
  silentTicks_ = 0;
}

void Watch::stop() {
  if (!thread_.joinable())
    return;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stopped_.notify_all();
  thread_.join();
}

void Watch::run() {
  std::unique_lock lock(mutex_);
  while (!stopped_.wait_for(lock, kTick, [this] { return stopping_; }))
    tick();
}

void Watch::tick() {
  const int64_t limit = timeoutSeconds_ * kTicksPerSecond;
  ++silentTicks_;
  if (!comm_) {
    if (const int64_t seconds = std::max(timeoutSeconds_, kLeastStartSeconds);
        silentTicks_ > seconds * kTicksPerSecond)
      fail(fmt::format("not all ranks joined the job within {} s (LLMC_RANK_TIMEOUT)", seconds));
    return;
  }
  post((rank_ + 1) % count_, left_ ? kLeft : kBeat);
  readMessages();
  stepWait_.tick();
  hostWait_.tick();
  strandedTicks_ = previousLeft_ && !left_ && hostWait_.ticks > 0 ? strandedTicks_ + 1 : 0;

  if (!report_.empty() &&
      (std::max(stepWait_.ticks, hostWait_.ticks) > 2 || ++reportTicks_ > kOwnFailureTicks))
    printAndEnd(report_);
  if (silentTicks_ > limit) {
    const std::string message = fmt::format(
        "rank {} has stalled or died: nothing came from it for {} s (LLMC_RANK_TIMEOUT)",
        previousRank(), timeoutSeconds_);
    if (rank_ <= 1)
      printAndEnd(message);
    post(0, kFailure, message);
    fail(message);
  }
  // A silent rank holds up the others' steps too, and is the better explanation.
  if (stepWait_.ticks > limit + kTicksPerSecond)
    fail(fmt::format("a step has stalled: it did not finish within {} s (LLMC_RANK_TIMEOUT)",
                     timeoutSeconds_));
  if (strandedTicks_ > limit)
    fail(fmt::format("rank {} has finished while rank {} still waits", previousRank(), rank_));
}

// A failure of MPI here shows as silence, so the codes need no checking.
void Watch::readMessages() {
  mpi::Envelope envelope;
  for (int arrived = 0;
       mpi_.Iprobe(mpi::kAnySource, mpi::kAnyTag, comm_, &arrived, &envelope) == 0 && arrived;) {
    char text[kMaxMessageBytes + 1] = {};
    mpi_.Recv(text, kMaxMessageBytes, mpi_.byte, envelope.source, envelope.tag, comm_, &envelope);
    if (envelope.tag == kEnd)
      std::quick_exit(EXIT_FAILURE);
    if (envelope.tag != kFailure) {
      silentTicks_ = 0;
      previousLeft_ = envelope.tag == kLeft;
    } else if (report_.empty()) {
      report_ = text;
    }
  }
}

/// Never waits, for the receiver may be gone. So `text` must last until the process ends.
void Watch::post(int64_t rank, Tag tag, std::string_view text) const {
  mpi::Request request = nullptr;
  if (mpi_.Isend(text.data(), static_cast<int>(std::min(text.size(), kMaxMessageBytes)), mpi_.byte,
                 static_cast<int>(rank), tag, comm_, &request) == 0)
    mpi_.Request_free(&request);
}

void Watch::fail(const std::string &message) {
  mutex_.lock();
  if (rank_ == 0)
    printAndEnd(message);
  const std::string report = fmt::format("rank {}: {}", rank_, message);
  if (comm_)
    post(0, kFailure, report);
  for (int64_t ticks = 0; ticks < kOwnFailureTicks + 2 * kTicksPerSecond; ++ticks) {
    if (comm_) {
      post((rank_ + 1) % count_, kBeat);
      readMessages();
    }
    std::this_thread::sleep_for(kTick);
  }
  printAndEnd(report); // Rank 0 is lost too.
}

void Watch::printAndEnd(const std::string &message) {
  const char *clearsProgressBar = isatty(STDERR_FILENO) ? "\r\x1b[K" : "";
  std::fprintf(stderr, "%serror: %s\n", clearsProgressBar, printableLine(message).c_str());
  // mpirun would end the others anyway, but srun does so only when it is asked to.
  for (int64_t rank = 0; comm_ && rank < count_; ++rank)
    if (rank != rank_)
      post(rank, kEnd);
  // Destructors could wait for ever for work that needs the other ranks.
  std::quick_exit(EXIT_FAILURE);
}

} // namespace llmc
