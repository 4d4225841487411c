#include "runtime/base/Status.h"
#include "test/support/Expect.h"

namespace llmc::test {
namespace {

using MaybeNumber = std::optional<int>;

TEST(Result, AnEmptyOptionalIsAValue) {
  for (const Result<MaybeNumber> &empty :
       {Result<MaybeNumber>(std::nullopt), Result<MaybeNumber>(MaybeNumber())}) {
    ASSERT_TRUE(empty.ok());
    EXPECT_EQ(*empty, std::nullopt);
  }
  EXPECT_EQ(*Result<MaybeNumber>(3), 3);
}

TEST(Result, OnlyAFailureGainsContext) {
  EXPECT_EQ(Result<int>(fail("no {}", 1)).within("a").within("b").status().message(), "b: a: no 1");
  EXPECT_EQ(*Result<int>(3).within("a"), 3);
}

TEST(Status, KeepsItsKindAsItGainsContext) {
  EXPECT_EQ(fail("no").kind(), ErrorKind::Other);
  EXPECT_EQ(fail("no").as(ErrorKind::Device).within("a").kind(), ErrorKind::Device);
  EXPECT_TRUE(Status().as(ErrorKind::Device).ok());
}

} // namespace
} // namespace llmc::test
