#include "runtime/launch/Supervisor.h"

#include "runtime/launch/LocalSocket.h"
#include "runtime/launch/Mpirun.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <list>
#include <random>

namespace llmc {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using supervision::Farewell;

/// How long mpirun gets to end a job that has failed, and to remove its files.
constexpr std::chrono::seconds kCleanUpTime{5};
/// mpirun reports a rank that a signal ended as a shell does.
constexpr int kSignalCodes = 128;

/// Those that the shell gave this process, as for `--input <(...)`.
std::vector<int> inheritedDescriptors() {
  std::vector<int> descriptors;
  std::error_code ignored;
  for (const fs::directory_entry &entry : fs::directory_iterator("/proc/self/fd", ignored))
    descriptors.push_back(std::stoi(entry.path().filename()));
  std::erase_if(descriptors, [](int descriptor) { return fcntl(descriptor, F_GETFD) != 0; });
  return descriptors;
}

/// Blocks the signals that are not ignored, and makes them readable.
int takeSignals() {
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGTSTP})
    if (struct sigaction action = {};
        sigaction(signal, nullptr, &action) == 0 && action.sa_handler != SIG_IGN)
      sigaddset(&signals, signal);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return signalfd(-1, &signals, SFD_CLOEXEC);
}

/// A shell stops a script only for a command that the signal itself ended.
void dieOf(int signal) {
  std::raise(signal);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
}

class Supervisor {
public:
  explicit Supervisor(LocalSocket listener) : listener_(std::move(listener)) {}

  Result<int> run(int64_t count, const std::vector<std::string> &command) {
    // Ranks that outlive mpirun become this process's children, so that it can wait for them.
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (events_ < 0 || signals_ < 0)
      return fail("cannot watch the ranks: {}", std::strerror(errno));
    watch(signals_);
    watch(listener_.descriptor());
    unwatchedRanks_ = count;
    LLMC_ASSIGN(mpirun_, startMpirun(count, command, output_));
    while (!mpirunStatus_)
      serve();
    signalRanks(SIGKILL);
    // A rank that has not yet connected ends when it finds no supervisor.
    while (!ranks_.empty())
      hear(ranks_.begin());
    for (const pid_t process : processes_)
      waitpid(process, nullptr, 0);
    return outcome();
  }

private:
  struct Rank {
    LocalSocket socket;
    int number = 0;
    bool saidFarewell = false;
  };

  void watch(int descriptor) const {
    epoll_event event{.events = EPOLLIN, .data = {.fd = descriptor}};
    epoll_ctl(events_, EPOLL_CTL_ADD, descriptor, &event);
  }

  /// By the time that this process runs, mpirun may have killed all the ranks because one died.
  /// epoll gives events in the order in which they happened, which poll does not.
  void serve() {
    constexpr int kMillisecondsBetweenChecks = 100;
    if (epoll_event event{};
        epoll_wait(events_, &event, 1, deadline_ ? kMillisecondsBetweenChecks : -1) == 1) {
      const int source = event.data.fd;
      if (source == listener_.descriptor())
        welcome();
      else if (source != signals_)
        hear(std::ranges::find(ranks_, source,
                               [](const Rank &rank) { return rank.socket.descriptor(); }));
      else if (signalfd_siginfo info{}; read(signals_, &info, sizeof info) > 0)
        handle(static_cast<int>(info.ssi_signo));
    }
    if (deadline_ && !mpirunStatus_ && Clock::now() > *deadline_) {
      mpirunOverran_ = true;
      kill(mpirun_, SIGKILL);
    }
  }

  void welcome() {
    std::optional<LocalSocket> socket = listener_.accept();
    const auto hello = socket ? socket->receive() : std::nullopt;
    if (!hello)
      return;
    processes_.push_back(socket->peer());
    if (processes_.size() == 1)
      exposure_ = checkMpirunOf(socket->peer());
    // Without its socket the rank fails, and so mpirun ends the job.
    if (!exposure_.ok())
      return startCleanUp();
    watch(socket->descriptor());
    for (const int descriptor : inherited_)
      if (hello->number == 0 || descriptor >= STDERR_FILENO)
        socket->send({descriptor, descriptor});
    if (socket->send({supervision::kNoMoreDescriptors}))
      --unwatchedRanks_;
    ranks_.push_back({std::move(*socket), hello->number});
  }

  void hear(std::list<Rank>::iterator rank) {
    if (const auto packet = rank->socket.receive()) {
      rank->saidFarewell = true;
      if (packet->number == static_cast<int>(Farewell::FailureReported)) {
        failureReported_ = true;
        signalRanks(SIGKILL);
        startCleanUp();
      }
      return;
    }
    if (!rank->saidFarewell && !failureReported_ && !mpirunStatus_) {
      // A rank that was not watched yet may have died before this one.
      if (!std::exchange(rankDied_, true) && unwatchedRanks_ == 0)
        firstDeath_ = fmt::format("rank {} (process {})", rank->number, rank->socket.peer());
      startCleanUp();
    }
    epoll_ctl(events_, EPOLL_CTL_DEL, rank->socket.descriptor(), nullptr);
    ranks_.erase(rank);
  }

  void handle(int signal) {
    if (signal == SIGCHLD) {
      if (int status = 0; waitpid(mpirun_, &status, WNOHANG) == mpirun_)
        mpirunStatus_ = status;
    } else if (signal == SIGTSTP) {
      signalRanks(SIGSTOP);
      std::raise(SIGSTOP);
      signalRanks(SIGCONT);
    } else if (const auto leader = std::ranges::find(ranks_, 0, &Rank::number);
               leader != ranks_.end()) {
      // It may want to save first. Its end takes the others along.
      kill(leader->socket.peer(), endingSignal_ = signal);
    } else {
      endingSignal_ = signal;
      kill(mpirun_, kSignalToEndMpirun);
      startCleanUp();
    }
  }

  void signalRanks(int signal) const {
    for (const Rank &rank : ranks_)
      kill(rank.socket.peer(), signal);
  }

  void startCleanUp() { deadline_ = deadline_.value_or(Clock::now() + kCleanUpTime); }

  std::string firstToDie() const {
    if (!firstDeath_.empty())
      return firstDeath_;
    const std::optional<int> blamed = rankBlamedByMpirun(output_);
    return blamed ? fmt::format("rank {}", *blamed) : "a rank";
  }

  Result<int> outcome() const {
    LLMC_TRY(exposure_);
    const int code = WIFEXITED(*mpirunStatus_) ? WEXITSTATUS(*mpirunStatus_) : -1;
    // What a rank reports after another's death is only its effect.
    if (failureReported_ && firstDeath_.empty())
      return EXIT_FAILURE;
    if (code == 0 && !rankDied_)
      return EXIT_SUCCESS;
    if (endingSignal_ != 0)
      dieOf(endingSignal_);
    if (code < 0 && !mpirunOverran_)
      return fail("mpirun was killed by signal {}, which ends the job", WTERMSIG(*mpirunStatus_));
    if (code > kSignalCodes && code < kSignalCodes + NSIG)
      return fail("{} was killed by signal {} ({}), which ends the job", firstToDie(),
                  code - kSignalCodes, strsignal(code - kSignalCodes));
    if (mpirunOverran_)
      return fail("{} died, which ends the job", firstToDie());
    if (!firstDeath_.empty())
      return fail("{} exited, which ends the job: {}", firstDeath_, gistOfMpirun(output_));
    return fail("mpirun could not run the ranks: {}", gistOfMpirun(output_));
  }

  LocalSocket listener_;
  const std::vector<int> inherited_ = inheritedDescriptors();
  const int output_ = memfd_create("mpirun", MFD_CLOEXEC), signals_ = takeSignals();
  const int events_ = epoll_create1(EPOLL_CLOEXEC);
  pid_t mpirun_ = -1;
  std::list<Rank> ranks_;        ///< Those that have connected and not yet ended.
  std::vector<pid_t> processes_; ///< Of all that ever connected.
  int64_t unwatchedRanks_ = 0;

  std::optional<int> mpirunStatus_;
  std::optional<Clock::time_point> deadline_;
  Status exposure_;
  bool failureReported_ = false, rankDied_ = false, mpirunOverran_ = false;
  std::string firstDeath_; ///< Empty unless it is certain.
  int endingSignal_ = 0;
};

} // namespace

Result<int> superviseRanks(int64_t count, const std::vector<std::string> &arguments) {
  std::error_code error;
  std::vector<std::string> command = {fs::read_symlink("/proc/self/exe", error)};
  if (error)
    return fail("cannot find this program to start its ranks: /proc/self/exe: {}", error.message());
  for (const std::string &argument : arguments) {
    const bool isPlain =
        !argument.empty() && (std::isalnum(static_cast<unsigned char>(argument[0])) != 0 ||
                              argument[0] == '/' || argument[0] == '.');
    command.push_back(isPlain ? argument : supervision::kEscape + argument);
  }
  const std::string name = fmt::format("llmc-{}-{:x}", getpid(), std::random_device()());
  LLMC_ASSIGN(LocalSocket listener, LocalSocket::listen(name));
  setenv(supervision::kSocketVariable, name.c_str(), 1);
  return Supervisor(std::move(listener)).run(count, command);
}

} // namespace llmc
