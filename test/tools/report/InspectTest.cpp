#include "tools/report/Inspect.h"
#include "runtime/base/Json.h"
#include "test/support/Expect.h"
#include "test/support/SampleArtifact.h"

#include <gmock/gmock.h>

namespace llmc::test {
namespace {

using ::testing::HasSubstr;

TEST(Inspect, PrintsEverySection) {
  EXPECT_EQ(describeAsText(sampleArtifact(12)), R"(sample
  parameters  1,234,567 in bf16
  vocabulary  33
  weights     /nowhere/weights
  target      cuda (sm_90), 26 B of code
  limits      batch 4, length 40

Buckets
  prefill  sequences  1, 2, 4
           tokens     8, 32
           context    16, 32, 40
  decode   sequences  1, 2, 4
           context    16, 32, 40

Memory
  weights      512 B                  decoding a token reads 16 B
  arena        4.25 KiB               prefill 4.00 KiB, decode 1.00 KiB
  step arrays  29.75 KiB
  KV cache     6.00 KiB to 19.50 KiB  one sequence to a full batch, at 96 B a position
  total        40.50 KiB to 54.00 KiB

Placement
  policy      auto
  model data  512 B on the device

Decode step at batch 4: 14 launches
  embed  embed   gather
  layers 0, 1, ..., 11
    mlp  matmul  narrow
  head   pick    argmax

Kernels by size
  matmul  decoding, rows <= 2  tiny
          rows <= 8            narrow
          otherwise            wide, finish

Fused
  swiglu  layers.*.mlp  gate, up and SiLU

Not fused
  rope  layers.*.attention  the switch is off
)");
}

TEST(Inspect, FoldsAlternatingLayersApart) {
  Artifact artifact = sampleArtifact(10);
  artifact.routines.push_back(artifact.routines[1]);
  for (int layer = 1; layer < 10; layer += 2)
    artifact.programs[1].commands[1 + layer].routine = 3;
  const std::string text = describeAsText(artifact);
  EXPECT_THAT(text, HasSubstr("layers 0, 2, ..., 8\n"));
  EXPECT_THAT(text, HasSubstr("layers 1, 3, ..., 9\n"));
}

TEST(Inspect, CountsTheLargestDecodeStepInJson) {
  using Space = BufferRef::Space;
  Artifact artifact = sampleArtifact(3);
  artifact.modelName = "not UTF-8: \xff";
  artifact.routines[1].variants[1].maxRows = 3;
  Program &decode = artifact.programs[1];
  decode.hostArenaBytes = 512;
  const BufferRef host{Space::HostArena, 0}, device{Space::Arena, 0};
  decode.commands.insert(decode.commands.end(),
                         {{.kind = Command::Kind::Copy, .operands = {host, device}, .bytes = 100},
                          {.kind = Command::Kind::Copy, .operands = {device, host}, .bytes = 7}});
  ASSERT_OK(validateArtifact(artifact));

  ASSERT_OK_AND_ASSIGN(const Json report, parseJson(describeAsJson(artifact)));
  EXPECT_EQ(report["dispatches"], 1 + 3 * 2 + 1);
  EXPECT_EQ(report["collectives"], Json::array());
  EXPECT_EQ(report["placement_bytes"], 100);
  EXPECT_EQ(report["length_buckets"], Json({16, 32, 40}));
  EXPECT_EQ(report["weight_bytes_per_rank"], 10 * 4 * 2 + 4 * 4);
  EXPECT_EQ(report["fusions"][1]["detail"], "the switch is off");
}

TEST(Inspect, NamesAFileThatItCannotRead) {
  EXPECT_FAILURE(inspect({.artifact = "absent.llmc"}), "absent.llmc");
}

} // namespace
} // namespace llmc::test
