// The commands that take an artifact, in a binary without LLVM.
#include "tools/cli/CommandLine.h"

int main(int argc, char **argv) { return llmc::runArtifactCommands(argc, argv); }
