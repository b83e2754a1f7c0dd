#include "base/text.h"

#include <gmock/gmock.h>

#include "base/cursor.h"
#include "base/files/gzip.h"
#include "base/regex_size.h"
#include "format/csv/csv.h"
#include "property.h"

namespace sonde {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Text, PrintableKeepsTextAndDisarmsTheRest) {
  EXPECT_EQ(printable("naïve → 名"), "naïve → 名");
  EXPECT_EQ(printable("\x1b[2J\n\xff"), "\\x1b[2J\\x0a\\xff");
  EXPECT_EQ(printable("\xc2\x9b"), "\\xc2\\x9b");
  EXPECT_EQ(printable(std::string{"a\0b", 3}), "a\\x00b");
  check_property([](const std::string& bytes) {
    const std::string text = printable(bytes);
    RC_ASSERT(std::none_of(text.begin(), text.end(), [](char c) { return (c & 0xe0) == 0 || c == 0x7f; }));
    RC_ASSERT(printable(text) == text);
  });
}

TEST(Text, NumbersForPeople) {
  EXPECT_EQ(grouped(999), "999");
  EXPECT_EQ(grouped(1234567), "1,234,567");
  EXPECT_EQ(duration_text(812), "812 ns");
  EXPECT_EQ(duration_text(999.6), "1.00 us");
  EXPECT_EQ(duration_text(12'345'678), "12.3 ms");
  EXPECT_EQ(duration_text(999'900'000), "1.00 s");
  EXPECT_EQ(duration_text(4e12), "4000 s");
}

TEST(Text, ShellWordsAreQuoted) {
  EXPECT_EQ(shell_words(std::vector<std::string>{"sh", "-c", "it's $X", ""}), R"(sh -c 'it'\''s $X' '')");
}

TEST(Text, NearMatchesComeNearestFirst) {
  const std::vector<std::string> names = {"malloc_trim", "calloc", "free", "malloc"};
  EXPECT_THAT(near_matches("mallco", names), ElementsAre("malloc", "calloc"));
  EXPECT_THAT(near_matches("trim", names), ElementsAre("malloc_trim"));
}

TEST(Csv, FormulasStayText) {
  EXPECT_EQ(csv_text("plain"), "plain");
  EXPECT_EQ(csv_text(" =1+1"), "' =1+1");
  EXPECT_EQ(csv_text("f<a, \"b\">"), "\"f<a, \"\"b\"\">\"");
}

TEST(Cursor, ReadsTheExamplesOfTheDwarfStandard) {
  Cursor in{as_bytes("\xb9\x64\xff\x7e\x80\x01"), "numbers"};
  EXPECT_EQ(in.uleb(), 12857U);
  EXPECT_EQ(in.sleb(), -129);
  EXPECT_EQ(in.sleb(), 128);
  EXPECT_TRUE(in.at_end() && in.ok());
}

TEST(Cursor, FailsForGoodAndSaysWhere) {
  Cursor in{as_bytes("abcde"), "a header", 0x100};
  in.read<uint32_t>();
  EXPECT_EQ(in.read<uint16_t>(), 0);
  EXPECT_EQ(in.read<uint8_t>(), 0);
  EXPECT_THAT(in.status().error().message, HasSubstr("a header is damaged or cut short at offset 0x104"));
}

TEST(RegexSize, AParenthesisInBracketsClosesNoGroup) {
  // Each has 100 copies of 100 letters.
  for (const char* set : {"[)]", "[])]", "[^])]", "[[:alpha:])]", "[[.].])]", "[[=a=])]"})
    EXPECT_FALSE(check_regex_size(fmt::format("(a{{100}}{}){{100}}", set))) << set;
  EXPECT_TRUE(check_regex_size("[[:alpha:]{9999}]+"));
  EXPECT_TRUE(check_regex_size("[[:"));
}

TEST(Gzip, ExpansionIsLimited) {
  StringSink packed;
  const std::unique_ptr<Sink> packer = gzip_sink(packed);
  packer->write(std::string(3 << 20, 'x'));
  ASSERT_TRUE(packer->finish() && packed.finish());
  EXPECT_EQ(gunzip(packed.text(), 3 << 20)->size(), 3U << 20);
  EXPECT_THAT(gunzip(packed.text(), 1 << 20).error().message, HasSubstr("limit of 1 MiB"));
}

}  // namespace
}  // namespace sonde
