#include <array>

#include "../support/machine.h"
#include "property.h"
#include "script/compile/format.h"
#include "script/compile/statistics.h"
#include "script/syntax/parser.h"
#include "script/syntax/preprocessor.h"

namespace sonde::script {
namespace {

Result<std::string> reprinted(const std::string& text) {
  const Source source{"test", text};
  const std::array<std::string, 1> arguments{"begin"};
  Macros macros;
  return text_of(TRY(parse_file(TRY(preprocess(tokens_of(source, arguments), {}, macros)))));
}

TEST(ScriptSyntax, ADamagedScriptIsLocatedOrMeansWhatItPrints) {
  const std::string whole = R"stp(global a%[9], b = -1 @define twice(x) %( @x + @x %) /* c */
    function f:long(n, s:string):2 { return n ? f(n - 1, s . "\101") : @twice(-n) }
    probe p.{q("s"),r*}?, $1! if (b) { foreach (v = [k-, j] in a[*, 1] limit 3) if ([k] in a) next else delete a[k]
      try { for (;;) b <<< $x->y[1]$ } catch (m) { while (!b--) break } %( $# > 0 %? println(@1) %: %{ %} %) })stp";
  ASSERT_TRUE(reprinted(whole));
  check_property([&](const std::vector<std::array<uint16_t, 2>>& damage) {
    std::string text = whole;
    for (const auto& [to, from] : std::span{damage}.first(damage.size() % 4))
      text[to % text.size()] = from % 8 == 0 ? static_cast<char>(from >> 3) : whole[from % whole.size()];
    const Result<std::string> printed = reprinted(text);
    if (!printed) RC_ASSERT(printed.error().message.starts_with("test:"));
    if (!printed) return;
    const Result<std::string> again = reprinted(*printed);
    RC_ASSERT((again ? *again : again.error().message) == *printed);
  });
}

TEST(ScriptSyntax, EveryKindOfLineEndReadsTheSame) {
  const Result<std::string> clean = reprinted(R"(probe begin { print("ab") })");
  ASSERT_TRUE(clean);
  for (const char* end : {"\n", "\r\n", "\r"}) {
    const auto read = [&](std::initializer_list<const char*> lines) {
      std::string text;
      for (const char* line : lines) text.append(line).append(end);
      const Result<std::string> printed = reprinted(text);
      return printed ? *printed : printed.error().message;
    };
    EXPECT_EQ(read({"# one", "probe begin { // two", "print(\"a\\", "b\") }"}), *clean);
    const std::string fault = read({"# one", "", "probe begin { print(\"a", "\") }"});
    EXPECT_TRUE(fault.starts_with("test:3:21: this string is not closed on its line")) << fault;
  }
}

TEST(ScriptFormat, NumbersAreAsInC) {
  check_property([](int64_t number, uint8_t choice, uint8_t width) {
    const std::string start =
        fmt::format("%{}{}", std::array{"", "-", "0", "+", " "}[choice % 5], width % 30 + 1);
    const char letter = "duxXo"[choice / 5 % 5];
    std::array<char, 64> expected{};
    std::snprintf(expected.data(), expected.size(), fmt::format("{}l{}", start, letter).c_str(), number);
    const Conversion how = parse_format(start + letter)->front();
    TextBuffer text;
    put_number(text, how, how.width, how.precision, number);
    RC_ASSERT(std::string{text.text()} == expected.data());
  });
}

TEST(ScriptStatistics, BothSidesKeepTheSameRowAndItsVarianceIsExact) {
  check_property([](const std::vector<int32_t>& samples, bool is_linear) {
    constexpr int64_t kOffset = int64_t{1} << 40;
    RC_PRE(samples.size() > 1);
    StatisticsLayout shape;
    for (const Extractor extractor : {Extractor::least, Extractor::greatest, Extractor::variance})
      shape.need(extractor);
    shape.histogram = {is_linear ? Histogram::Scale::linear : Histogram::Scale::logarithmic, kOffset - 50,
                       kOffset + 50, 7};
    const ir::Table table{.words = shape.words()};
    ir::Builder builder;
    shape.write_add(builder, builder.row(table), 0, builder.input(ir::Input::word));
    const ir::Program program = builder.finish();
    ir::Machine machine{{table}, {}};
    std::vector<int64_t> row(shape.words());
    __int128 sum = 0;
    __int128 squares = 0;
    for (const int64_t sample : samples) {
      const int64_t shifted = sample / 2 + (is_linear ? kOffset : 0);
      shape.add(row, shifted);
      machine.run(program, {&shifted, 1});
      sum += sample / 2;
      squares += __int128{sample / 2} * (sample / 2);
    }
    RC_ASSERT(machine.rows(table).begin()->second == row);
    const auto count = std::ssize(samples);
    RC_ASSERT(shape.extract(row, Extractor::variance) ==
              static_cast<int64_t>((count * squares - sum * sum) / (count * (count - 1))));
  });
}

}  // namespace
}  // namespace sonde::script
