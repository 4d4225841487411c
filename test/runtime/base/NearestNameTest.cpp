#include "runtime/base/NearestName.h"
#include "test/support/Expect.h"

#include <array>
#include <numeric>
#include <random>

namespace llmc::test {
namespace {

/// Wagner and Fischer's table, a row at a time.
size_t distanceOf(std::string_view left, std::string_view right) {
  std::vector<size_t> row(right.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : left) {
    size_t diagonal = row[0]++;
    for (size_t at = 1; at < row.size(); ++at) {
      const size_t replaced = diagonal + (letter == right[at - 1] ? 0 : 1);
      diagonal = std::exchange(row[at], std::min({replaced, row[at] + 1, row[at - 1] + 1}));
    }
  }
  return row.back();
}

TEST(NearestName, AgreesWithTheFullTable) {
  std::mt19937 random(7);
  const auto draw = [&] {
    std::string word(random() % 18, 'a');
    for (char &letter : word)
      letter = random() % 3 == 0 ? 'b' : 'a';
    return word;
  };
  int found = 0;
  for (int round = 0; round < 2000; ++round) {
    const std::array<std::string, 4> words = {draw(), draw(), draw(), draw()};
    const std::string_view name = words[0];
    const std::array<std::string_view, 3> candidates = {words[1], words[2], words[3]};
    const std::string_view best = std::ranges::min(
        candidates, {}, [&](std::string_view each) { return distanceOf(name, each); });
    const bool isNear = distanceOf(name, best) <= std::min<size_t>(4, name.size() / 3);
    EXPECT_EQ(nearestName(name, candidates), isNear ? std::optional(best) : std::nullopt) << name;
    found += isNear ? 1 : 0;
  }
  EXPECT_GT(found, 200);
  EXPECT_LT(found, 1800);
}

} // namespace
} // namespace llmc::test
