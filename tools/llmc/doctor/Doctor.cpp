#include "tools/llmc/doctor/Doctor.h"

#include "kernels/cuda/plan/Nvrtc.h"
#include "kernels/toolkit/Toolkit.h"
#include "runtime/base/Printable.h"
#include "runtime/base/Stopwatch.h"
#include "runtime/device/Device.h"
#include "runtime/device/cuda/Survey.h"
#include "runtime/launch/Mpirun.h"
#include "tools/cli/terminal/Output.h"
#include "tools/llmc/doctor/GpuChecks.h"

#include <gnu/libc-version.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <future>

namespace llmc {
namespace {

void printRow(std::string_view label, const std::string &text) {
  printResult(fmt::format("{:<13}{}\n", label, printable(text)));
}

void printPart(const MachinePart &part) {
  printRow(part.name, part.description.ok() ? *part.description
                                            : "not usable: " + part.description.status().message());
}

std::string describeSystem() {
  utsname system{};
  uname(&system);
  return fmt::format("{} {} on {}, glibc {}", system.sysname, system.release, system.machine,
                     gnu_get_libc_version());
}

Result<std::string> describeCpu() {
  LLMC_ASSIGN(const auto cpu, openCpuDevice());
  return cpu->name();
}

Result<std::string> describeNvrtc() {
  const NvrtcLibrary nvrtc = findNvrtc();
  if (!nvrtc.error.empty())
    return Status::failure(nvrtc.error);
  if (nvrtc.isNewerThanDriver)
    return fail("{} is newer than the driver; update that, or set CUDA_HOME to a CUDA 12 Toolkit",
                nvrtc.file);
  return fmt::format("{}, {}", nvrtc.version, nvrtc.file);
}

Result<std::string> describeToolkitFile(std::string_view file) {
  if (std::string path = findInToolkit(file); !path.empty())
    return path;
  return fail("compiling for CUDA needs the CUDA Toolkit's {}; set CUDA_HOME", file);
}

/// Only those that steer llmc or NVIDIA's libraries. The output is meant to be posted in public,
/// and a prefix such as NCCL_ or LLMC_ could match a secret.
void printEnvironment() {
  for (const char *name : {"CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES", "CUDA_MODULE_LOADING",
                           "CONDA_PREFIX", "LD_LIBRARY_PATH", "LLMC_CPU_INSTRUCTIONS",
                           "LLMC_DEPENDENT_LAUNCH", "LLMC_SHARE_GPUS", "LLMC_THREADS"})
    if (const char *value = std::getenv(name))
      printRow("environment", fmt::format("{}={}", name, value));
}

/// Each part is printed as soon as it is known, so a broken driver that hangs shows where.
void printMachine() {
  printRow("llmc", fmt::format("{}, artifact format {}", LLMC_VERSION, kArtifactFormatVersion));
  printRow("system", describeSystem());
  printPart({"CPU", describeCpu()});
  printEnvironment();
  surveyCuda(printPart);
  printPart({"NVRTC", describeNvrtc()});
  printPart({"ptxas", describeToolkitFile(kPtxasFile)});
  printPart({"libdevice", describeToolkitFile(kLibdeviceFile)});
  printPart({"mpirun", findMpirun()});
}

} // namespace

Status DoctorCommand::run() const {
  const Stopwatch watch;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
  std::future<void> survey = std::async(std::launch::async, printMachine);
  if (survey.wait_until(deadline) == std::future_status::timeout) {
    printError("the next part to be listed did not answer within the time limit");
    std::_Exit(1); // Nothing else ends a thread that is stuck in a driver.
  }
  survey.get();
  printResult("\n");
  if (hasNoGpu()) {
    printRow("skipped", "there is no GPU to check, so llmc compiles for the CPU");
    return {};
  }

  if (!cudaComputeCapability())
    return fail("there is an NVIDIA driver, but it does not work; its line above says why");

  std::vector<std::future<Result<std::string>>> running;
  for (const GpuCheck &check : gpuChecks())
    running.push_back(std::async(std::launch::async, runGpuCheck, check, deadline));
  int failures = 0;
  for (size_t index = 0; index < running.size(); ++index) {
    const Result<std::string> outcome = running[index].get();
    failures += !outcome.ok();
    printRow(outcome.ok() ? "passed" : "FAILED",
             fmt::format("{}: {}", gpuChecks()[index].name,
                         outcome.ok() ? *outcome : outcome.status().message()));
  }
  printRow("time", fmt::format("{:.0f} s", watch.seconds()));
  if (failures > 0)
    return fail("{} of {} checks failed; a bug report needs all of the output above", failures,
                running.size());
  return {};
}

} // namespace llmc
