#include "tools/cli/RankProcess.h"

#include "runtime/artifact/Artifact.h"
#include "runtime/collectives/World.h"
#include "runtime/launch/LocalSocket.h"
#include "runtime/launch/Supervisor.h"
#include "tools/cli/terminal/Output.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

namespace llmc {
namespace {

using supervision::Farewell;

std::vector<std::string> arguments;
/// Never closed before the process ends, which is how the supervisor learns of that.
LocalSocket *supervisor = nullptr;
bool follows = false;

void sayFarewell(Farewell farewell) {
  if (supervisor)
    supervisor->send({static_cast<int>(farewell)});
}

void becomeRank(const Launcher &launcher) {
  follows = launcher.rank != 0;
  silenceOutput(follows);
}

Status adoptSupervisor(const char *name, const Launcher &launcher) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  LLMC_ASSIGN(LocalSocket socket, LocalSocket::connect(name));
  supervisor = new LocalSocket(std::move(socket));
  supervisor->send({static_cast<int>(launcher.rank)});
  while (true) {
    const std::optional<LocalSocket::Packet> packet = supervisor->receive();
    if (!packet)
      return fail("the process that started this rank has ended");
    if (packet->number == supervision::kNoMoreDescriptors)
      break;
    supervisor->vacate(packet->number);
    if (packet->descriptor != packet->number) {
      dup2(packet->descriptor, packet->number);
      close(packet->descriptor);
    }
  }
  // The job's watch leaves this way, once its failure has been printed.
  std::at_quick_exit([] { sayFarewell(Farewell::FailureReported); });
  becomeRank(launcher);
  return {};
}

} // namespace

Status beginProcess(int argc, char **argv) {
  const char *name = std::getenv(supervision::kSocketVariable);
  const std::optional<Launcher> launcher = Launcher::find();
  if (!name || !launcher) {
    arguments.assign(argv + 1, argv + argc);
    return {};
  }
  for (char *&argument : std::span(argv, argc).subspan(1))
    if (*argument == supervision::kEscape)
      ++argument;
  return adoptSupervisor(name, *launcher);
}

Result<std::optional<int>> startRanks(const std::string &artifact) {
  // A pipe can be read only once, and the command reports a file that it cannot read.
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(artifact, ignored))
    return std::optional<int>();
  const Result<Artifact> contents = readArtifact(artifact);
  if (!contents.ok() || contents->mesh.ranks() == 1)
    return std::optional<int>();
  const std::optional<Launcher> launcher = Launcher::find();
  if (!launcher) {
    LLMC_ASSIGN(const int code, superviseRanks(contents->mesh.ranks(), arguments));
    return code;
  }
  becomeRank(*launcher);
  LLMC_TRY(Ranks::join(contents->mesh).status().within(artifact));
  return std::optional<int>();
}

bool isSupervised() { return supervisor != nullptr; }

bool speaksForJob() { return !follows; }

void endProcess(const Status &outcome) {
  World *world = World::current();
  if (outcome.ok()) {
    if (world)
      world->finish();
    return sayFarewell(Farewell::Finished);
  }
  if (world)
    world->watch().fail(outcome.message());
  // Before MPI is up, every rank fails alike. A launcher would end rank 0 along with the first.
  if (follows) {
    constexpr std::chrono::seconds kTimeForRankZero{3};
    std::this_thread::sleep_for(kTimeForRankZero);
    silenceOutput(false);
  }
  printError(outcome.message(), outcome.details());
  sayFarewell(Farewell::FailureReported);
}

} // namespace llmc
