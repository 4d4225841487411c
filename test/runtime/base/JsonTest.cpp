#include "runtime/base/Json.h"
#include "test/support/Expect.h"

#include <cmath>

namespace llmc::test {
namespace {

TEST(Json, ReadsTheNumbersThatOnlyPythonWrites) {
  ASSERT_OK_AND_ASSIGN(
      const Json read,
      parseJson(
          R"({"": "", "limit": [0.0, Infinity, -Infinity,NaN, -1], "a \" NaN": "Infinity"})"));
  EXPECT_EQ(read[""], "");
  EXPECT_EQ(read["limit"][1], INFINITY);
  EXPECT_EQ(read["limit"][2], -INFINITY);
  EXPECT_TRUE(std::isnan(read["limit"][3].get<double>()));
  EXPECT_EQ(read["limit"][4], -1);
  EXPECT_EQ(read["a \" NaN"], "Infinity");
  for (const char *text : {"{NaN: 1}", "[Infinityy]", "[-NaN]", "[1 NaN]", "[infinity]"})
    EXPECT_FAILURE(parseJson(text), "invalid JSON");
}

TEST(Json, KeepsTheWrittenOrderOfKeys) {
  ASSERT_OK_AND_ASSIGN(const OrderedJson read,
                       parseOrderedJson(R"({"to": 1, "from": {"z": [], "a": {}}, "to": 2})"));
  EXPECT_EQ(read.dump(), R"({"to":2,"from":{"z":[],"a":{}}})");
}

} // namespace
} // namespace llmc::test
