#include "tools/commands/Mpirun.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <sstream>

namespace llmc {
namespace {

/// The environment overrides each of these.
constexpr std::pair<const char *, const char *> kSettings[] = {
    // Shared memory alone, which spares the search for networks.
    {"OMPI_MCA_pml", "ob1"},
    {"OMPI_MCA_btl", "self,vader"},
    {"OMPI_MCA_oob_tcp_if_include", "lo"},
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

[[noreturn]] void becomeMpirun(std::vector<std::string> words, int output) {
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  std::signal(SIGTERM, SIG_DFL);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
  closefrom(STDERR_FILENO + 1);
  forgetSchedulers();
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
  const pid_t child = fork();
  if (child < 0)
    return fail("cannot start {}: {}", program, std::strerror(errno));
  if (child == 0)
    becomeMpirun(std::move(words), output);
  return child;
}

} // namespace llmc
