#include "tools/llmc/doctor/Workbench.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Program.h"

#include <csignal>
#include <thread>

namespace llmc {

Result<Workbench> Workbench::open(Deadline deadline) {
  LLMC_ASSIGN(auto folder, ScratchFolder::create());
  return Workbench(std::move(folder), deadline);
}

Result<std::string> Workbench::writeLines(std::string_view name,
                                          const std::vector<Json> &lines) const {
  std::string text;
  for (const Json &line : lines)
    text += line.dump() + "\n";
  LLMC_TRY(writeFileAtomically(pathOf(name), text));
  return pathOf(name);
}

Status Workbench::run(const std::vector<std::string> &arguments) const {
  const std::string program = llvm::sys::fs::getMainExecutable("llmc", nullptr);
  const std::string output = pathOf("output"), errors = pathOf("errors");
  // A redirection does not empty its file.
  for (const std::string &file : {output, errors})
    LLMC_TRY(writeFileAtomically(file, ""));
  std::vector<llvm::StringRef> words = {program};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::string problem;
  const llvm::sys::ProcessInfo child =
      llvm::sys::ExecuteNoWait(program, words, std::nullopt, {"", output, errors}, 0, &problem);
  if (child.Pid == 0)
    return fail("cannot start {}: {}", program, problem);

  // Wait's own time limit is an alarm, which threads cannot share.
  llvm::sys::ProcessInfo ended;
  while ((ended = llvm::sys::Wait(child, 0, &problem)).Pid == 0) {
    if (std::chrono::steady_clock::now() > deadline_) {
      kill(child.Pid, SIGKILL);
      return fail("llmc {} had not ended at the time limit; if this machine is only slow, raise "
                  "--time-limit",
                  arguments.front());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  if (ended.ReturnCode == 0)
    return {};
  LLMC_ASSIGN(const std::string messages, folder_->read("errors"));
  const std::string said = llvm::StringRef(messages + problem).trim().str();
  return fail("llmc {}: {}", arguments.front(), llvm::join(llvm::split(said, '\n'), "; "));
}

Result<std::vector<Json>> Workbench::ask(std::vector<std::string> arguments) const {
  arguments.emplace_back("--json");
  LLMC_TRY(run(arguments));
  LLMC_ASSIGN(const std::string output, folder_->read("output"));
  std::vector<Json> lines;
  for (const llvm::StringRef line : llvm::split(llvm::StringRef(output).trim(), '\n')) {
    LLMC_ASSIGN(lines.emplace_back(), parseJsonLine(line));
  }
  return lines;
}

} // namespace llmc
