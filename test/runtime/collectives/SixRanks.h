// Tests that every rank of `mpirun -np 6` runs. A rank that left one early would hold up the rest,
// so they expect rather than assert.
#pragma once

#include "runtime/collectives/World.h"
#include "test/support/Expect.h"

namespace llmc::test {

inline constexpr AxisSet kBatch = 1, kModel = 2, kBoth = 3;

class SixRanks : public testing::Test {
protected:
  void SetUp() override {
    if (!Launcher::find())
      GTEST_SKIP() << "there is no mpirun around this test";
    ASSERT_OK_AND_ASSIGN(ranks, Ranks::join(*Mesh::parse("batch=2,model=3")));
  }

  /// This rank's group, spelled out.
  std::vector<int> membersOn(AxisSet axes) const {
    const auto rank = static_cast<int>(ranks.rank());
    if (axes == kBatch)
      return {rank % 3, rank % 3 + 3};
    if (axes == kModel)
      return {rank / 3 * 3, rank / 3 * 3 + 1, rank / 3 * 3 + 2};
    return {0, 1, 2, 3, 4, 5};
  }

  Ranks ranks;
};

} // namespace llmc::test
