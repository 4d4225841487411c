// A valid routine can be bound at any size that a bucket allows, with no overflow.
#include "runtime/artifact/Checks.h"
#include "runtime/artifact/Limits.h"

namespace llmc {
namespace {

constexpr int64_t kMaxCudaBlockThreads = 1024;

Status checkExtent(const Extent &extent) {
  LLMC_TRY(checkRange("the term count", std::ssize(extent.terms), 0, limits::kExtentTerms));
  for (const Extent::Term &term : extent.terms) {
    LLMC_TRY(checkEnum("a symbol", term.symbol, Symbol::Context));
    LLMC_TRY(checkRange("a multiplier", term.multiplier, 0, limits::kExtentFactor));
    LLMC_TRY(checkRange("a divisor", term.divisor, 1, limits::kExtentFactor));
  }
  return checkRange("the limit", extent.limit, 0, kUnbounded);
}

Status checkArgument(const Argument &argument, const Routine &routine, Target target) {
  LLMC_TRY(checkEnum("the kind", argument.kind, Argument::Kind::Function));
  switch (argument.kind) {
  case Argument::Kind::Operand:
    // Each command that runs the routine is held to the greatest of these.
    return checkRange("the operand", argument.value, 0, limits::kArguments - 1);
  case Argument::Kind::Scratch:
    return checkRange("the scratch offset", argument.value, 0, routine.scratchBytes);
  case Argument::Kind::Counters:
    return checkRange("the counter offset", argument.value, 0, routine.counterBytes);
  case Argument::Kind::Size:
    return checkExtent(argument.extent);
  case Argument::Kind::Function:
    if (target != Target::Cpu)
      return fail("only CPU code can pass a function's address");
    break;
  case Argument::Kind::Bits:
    break;
  }
  return {};
}

Status checkLaunch(const Launch &launch, const Routine &routine, const Artifact &artifact) {
  if (launch.name.empty())
    return fail("it has no name");
  if (launch.module != kLibrary)
    LLMC_TRY(checkIndex("module", launch.module, artifact.modules));
  const bool cudaKernel = artifact.target == Target::Cuda && launch.module != kLibrary;
  LLMC_TRY(checkRange("the thread count", launch.threads, 1,
                      cudaKernel ? kMaxCudaBlockThreads : kUnbounded));
  LLMC_TRY(checkRange("the shared memory's size", launch.sharedBytes, 0, limits::kBytes));
  LLMC_TRY(checkEach("grid axis", launch.grid, checkExtent));
  LLMC_TRY(checkRange("the argument count", std::ssize(launch.arguments), 0, limits::kArguments));
  return checkEach("argument", launch.arguments, [&](const Argument &argument) {
    return checkArgument(argument, routine, artifact.target);
  });
}

Status checkRoutine(const Routine &routine, const Artifact &artifact) {
  LLMC_TRY(checkRange("the scratch size", routine.scratchBytes, 0, limits::kBytes));
  LLMC_TRY(checkRange("the counters' size", routine.counterBytes, 0, limits::kBytes));
  if (routine.variants.empty() && routine.problem.empty())
    return fail("it has no variant");
  return checkEach("variant", routine.variants, [&](const Variant &variant) {
    LLMC_TRY(checkRange("the greatest row count", variant.maxRows, 1, kUnbounded));
    return checkEach("launch", variant.launches,
                     [&](const Launch &launch) { return checkLaunch(launch, routine, artifact); });
  });
}

} // namespace

Status checkRoutines(const Artifact &artifact) {
  return checkEach("routine", artifact.routines,
                   [&](const Routine &routine) { return checkRoutine(routine, artifact); });
}

} // namespace llmc
