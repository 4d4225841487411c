#include "runtime/launch/Mpirun.h"

#include "runtime/launch/Loopback.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <fstream>
#include <sstream>

namespace llmc {
namespace {

/// The environment overrides each of these.
constexpr std::pair<const char *, const char *> kSettings[] = {
    // Shared memory alone, which spares the search for networks.
    {"OMPI_MCA_pml", "ob1"},
    {"OMPI_MCA_btl", "self,vader"},
    // Containers forbid reading another process's memory.
    {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
    {"OMPI_MCA_mpi_yield_when_idle", "1"},
    // Without an agent, mpirun insists on ssh even for one host.
    {"OMPI_MCA_plm_rsh_agent", "false"},
    {"OMPI_MCA_odls_base_sigkill_timeout", "0"},
    {"OMPI_MCA_opal_signal", ""}};

/// Inside a Slurm job, mpirun would otherwise keep to that job's hosts and slots.
void forgetSchedulers() {
  std::vector<std::string> names;
  for (char **entry = environ; *entry; ++entry)
    if (const std::string_view text = *entry;
        text.starts_with("SLURM_") || text.starts_with("PMI_") ||
        (text.starts_with("PMIX_") && !text.starts_with("PMIX_MCA_")))
      names.emplace_back(text.substr(0, text.find('=')));
  for (const std::string &name : names)
    unsetenv(name.c_str());
}

/// The environment cannot override this: nothing listens on another interface.
void keepToLoopback(const std::string &library) {
  const char *others = std::getenv("LD_PRELOAD");
  setenv("LD_PRELOAD", fmt::format("{} {}", others ? others : "", library).c_str(), 1);
  for (const char *transport : {"oob", "btl"}) {
    setenv(fmt::format("OMPI_MCA_{}_tcp_if_include", transport).c_str(), "lo", 1);
    unsetenv(fmt::format("OMPI_MCA_{}_tcp_if_exclude", transport).c_str());
  }
}

[[noreturn]] void becomeMpirun(std::vector<std::string> words, const std::string &preload,
                               int output) {
  setsid();
  prctl(PR_SET_PDEATHSIG, kSignalToEndMpirun);
  std::signal(kSignalToEndMpirun, SIG_DFL);
  // Blocked, since mpirun would catch a signal that is only ignored. It unblocks them in its ranks.
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGTERM);
  sigaddset(&blocked, SIGHUP);
  sigprocmask(SIG_SETMASK, &blocked, nullptr);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
  closefrom(STDERR_FILENO + 1);
  forgetSchedulers();
  keepToLoopback(preload);
  for (const auto &[name, value] : kSettings)
    setenv(name, value, 0);

  std::vector<char *> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string &word) { return word.data(); });
  execv(pointers[0], pointers.data());
  std::perror(pointers[0]);
  _exit(EXIT_FAILURE);
}

} // namespace

Result<std::string> findMpirun() {
  const char *path = std::getenv("PATH");
  // Debian's plain mpirun may be another MPI's.
  for (const char *name : {"mpirun.openmpi", "mpirun"}) {
    std::istringstream folders(path ? path : "/usr/bin");
    for (std::string folder; std::getline(folders, folder, ':');)
      if (std::string file = fmt::format("{}/{}", folder, name); access(file.c_str(), X_OK) == 0)
        return file;
  }
  return fail(
      "several ranks need Open MPI (the package openmpi-bin), and no mpirun is on the PATH");
}

Result<pid_t> startMpirun(int64_t count, const std::vector<std::string> &command, int output) {
  LLMC_ASSIGN(const std::string program, findMpirun());
  // Bound, a rank would get a single core for all its threads.
  std::vector<std::string> words = {
      program, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--stdin", "none",
      "-np",   std::to_string(count)};
  words.insert(words.end(), command.begin(), command.end());
  LLMC_ASSIGN(const std::string preload, loopbackLibrary());
  const pid_t child = fork();
  if (child < 0)
    return fail("cannot start {}: {}", program, std::strerror(errno));
  if (child == 0)
    becomeMpirun(std::move(words), preload, output);
  return child;
}

Status checkMpirunOf(pid_t rank) {
  // What was started may be a script around it.
  pid_t mpirun = 0;
  std::ifstream status(fmt::format("/proc/{}/status", rank));
  for (std::string line; std::getline(status, line);)
    if (constexpr std::string_view kKey = "PPid:"; line.starts_with(kKey))
      mpirun = std::stoi(line.substr(kKey.size()));
  if (const std::optional<int> port = exposedPortOf(mpirun))
    return fail("mpirun ignores LD_PRELOAD and listens beyond loopback, on port {}; put another on "
                "the PATH, or start the ranks with it yourself",
                *port);
  return {};
}

std::string gistOfMpirun(int output) {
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

std::optional<int> rankBlamedByMpirun(int output) {
  constexpr std::string_view kBlame = "noticed that process rank ";
  std::ifstream file(fmt::format("/proc/self/fd/{}", output));
  for (std::string line; std::getline(file, line);)
    if (const size_t at = line.find(kBlame); at != std::string::npos)
      if (int rank = 0; std::istringstream(line.substr(at + kBlame.size())) >> rank)
        return rank;
  return std::nullopt;
}

} // namespace llmc
