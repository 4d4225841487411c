#include "tools/commands/Supervisor.h"

#include "tools/commands/LocalSocket.h"
#include "tools/commands/Mpirun.h"

#include <fcntl.h>
#include <poll.h>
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
#include <fstream>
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
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP})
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

/// The first paragraph of what mpirun wrote, as one line.
std::string gistOf(int output) {
  std::ifstream file(fmt::format("/proc/self/fd/{}", output));
  std::string gist;
  for (std::string line; std::getline(file, line);) {
    if (line.find_first_not_of("- ") != std::string::npos)
      gist += (gist.empty() ? "" : " ") + line;
    else if (!gist.empty())
      break;
  }
  return gist;
}

class Supervisor {
public:
  explicit Supervisor(LocalSocket listener) : listener_(std::move(listener)) {}

  Result<int> run(int64_t count, const std::vector<std::string> &command) {
    // Ranks that outlive mpirun become this process's children, so that it can wait for them.
    prctl(PR_SET_CHILD_SUBREAPER, 1);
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

  void serve() {
    std::vector<pollfd> sources = {{signals_, POLLIN}, {listener_.descriptor(), POLLIN}};
    for (const Rank &rank : ranks_)
      sources.push_back({rank.socket.descriptor(), POLLIN});
    constexpr int kMillisecondsBetweenChecks = 100;
    poll(sources.data(), sources.size(), deadline_ ? kMillisecondsBetweenChecks : -1);

    auto rank = ranks_.begin();
    for (size_t index = 2; index < sources.size(); ++index)
      if (const auto heard = rank++; sources[index].revents != 0)
        hear(heard);
    if (sources[1].revents != 0)
      welcome();
    if (signalfd_siginfo info{}; sources[0].revents != 0 && read(signals_, &info, sizeof info) > 0)
      handle(static_cast<int>(info.ssi_signo));
    if (deadline_ && !mpirunStatus_ && Clock::now() > *deadline_)
      kill(mpirun_, SIGKILL);
  }

  void welcome() {
    std::optional<LocalSocket> socket = listener_.accept();
    const auto hello = socket ? socket->receive() : std::nullopt;
    if (!hello)
      return;
    for (const int descriptor : inherited_)
      if (hello->number == 0 || descriptor >= STDERR_FILENO)
        socket->send({descriptor, descriptor});
    socket->send({supervision::kNoMoreDescriptors});
    processes_.push_back(socket->peer());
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
    if (!rank->saidFarewell && !mpirunStatus_) {
      if (firstDeath_.empty())
        firstDeath_ = fmt::format("rank {} (process {})", rank->number, rank->socket.peer());
      startCleanUp();
    }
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
      kill(mpirun_, SIGTERM);
      startCleanUp();
    }
  }

  void signalRanks(int signal) const {
    for (const Rank &rank : ranks_)
      kill(rank.socket.peer(), signal);
  }

  void startCleanUp() { deadline_ = deadline_.value_or(Clock::now() + kCleanUpTime); }

  Result<int> outcome() const {
    const int code = WIFEXITED(*mpirunStatus_) ? WEXITSTATUS(*mpirunStatus_) : -1;
    if (failureReported_)
      return EXIT_FAILURE;
    if (code == 0 && firstDeath_.empty())
      return EXIT_SUCCESS;
    if (endingSignal_ != 0)
      dieOf(endingSignal_);
    if (code < 0)
      return fail("mpirun was killed by signal {}, which ends the job", WTERMSIG(*mpirunStatus_));
    if (code > kSignalCodes && code < kSignalCodes + NSIG)
      return fail("{} was killed by signal {} ({}), which ends the job",
                  firstDeath_.empty() ? "a rank" : firstDeath_, code - kSignalCodes,
                  strsignal(code - kSignalCodes));
    return fail("mpirun could not run the ranks: {}", gistOf(output_));
  }

  LocalSocket listener_;
  const std::vector<int> inherited_ = inheritedDescriptors();
  const int output_ = memfd_create("mpirun", MFD_CLOEXEC), signals_ = takeSignals();
  pid_t mpirun_ = -1;
  std::list<Rank> ranks_;        ///< Those that have connected and not yet ended.
  std::vector<pid_t> processes_; ///< Of all that ever connected.

  std::optional<int> mpirunStatus_;
  std::optional<Clock::time_point> deadline_;
  bool failureReported_ = false;
  std::string firstDeath_;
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
