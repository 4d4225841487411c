#include "runtime/base/Printable.h"
#include "runtime/base/Json.h"
#include "test/support/Expect.h"

#include <random>

namespace llmc::test {
namespace {

TEST(Printable, ReplacesControlCharactersAndKeepsOtherText) {
  EXPECT_EQ(printable(std::string_view("a\0\t\n\x1b\x7f~", 7)), "a?????~");
  EXPECT_EQ(printable("\u0080\u009b\u009f\u00a0"), "???\u00a0");
  // The later bytes of these are those of C1 characters.
  EXPECT_EQ(printable("\u011b\u20ac\U0001f600"), "\u011b\u20ac\U0001f600");
  EXPECT_EQ(printable("a\n\r", "\n"), "a\n?");
}

TEST(Printable, ReplacesEachByteThatIsNotUtf8) {
  // A lone C1, overlong escapes, a surrogate, past the last code point, and cut short.
  for (const std::string bytes : {"\x9b", "\xff", "\xc0\x9b", "\xe0\x80\x9b", "\xed\xa0\x80",
                                  "\xf4\x90\x80\x80", "\xe2\x82"}) {
    EXPECT_EQ(printable(bytes), std::string(bytes.size(), '?'));
    EXPECT_EQ(printable(bytes + "z"), std::string(bytes.size(), '?') + "z");
  }
}

TEST(Printable, JsonKeepsItsValue) {
  const std::vector<std::string> pieces = {"a",    "\\",     "\"",     "\n",    "\x1b",
                                           "\x7f", "\u009b", "\u011b", "\u20ac"};
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::string name;
    while (random() % 8 != 0)
      name += pieces[random() % pieces.size()];
    const Json value = {{name, name}};
    const std::string text = printableJson(value.dump(2));
    EXPECT_EQ(printable(text, "\n"), text);
    EXPECT_EQ(Json::parse(text), value);
  }
}

TEST(Printable, AFailureIsOnePrintableLine) {
  EXPECT_EQ(fail("no {}\n", "a\nb\x1b").within("\u009b").message(), "?: no a b?");
}

} // namespace
} // namespace llmc::test
