#include <gmock/gmock.h>

#include <array>

#include "probe/syntax.h"
#include "property.h"

namespace sonde {
namespace {

using testing::ElementsAre;

auto fields(std::string_view text) {
  const Probe probe = parse_probes(text)->at(0);
  return std::tuple{probe.kind, probe.object + "|" + probe.scope + "|" + probe.name + "|" + probe.modifiers};
}

std::vector<std::string> names(std::string_view list) {
  std::vector<std::string> found;
  for (const Probe& probe : parse_probes(list).take()) found.push_back(probe.name);
  return found;
}

// The line with the caret.
std::string caret(std::string_view text) {
  const std::string message = parse_probes(text).error().message;
  return message.substr(message.rfind('\n') + 3);
}

TEST(ProbeSyntax, EachSpelling) {
  using Fields = std::tuple<ProbeKind, std::string>;
  EXPECT_EQ(fields("cycles:u"), Fields(ProbeKind::bare, "||cycles|u"));
  EXPECT_EQ(fields("cpu/event=0x3c,umask=1/k"), Fields(ProbeKind::pmu, "|cpu|event=0x3c,umask=1|k"));
  EXPECT_EQ(fields("sched:sched_switch"), Fields(ProbeKind::tracepoint, "|sched|sched_switch|"));
  EXPECT_EQ(fields("syscall:%network"), Fields(ProbeKind::syscall, "||%network|"));
  EXPECT_EQ(fields("kernel:ext4_*"), Fields(ProbeKind::kernel, "||ext4_*|"));
  EXPECT_EQ(fields("user:main"), Fields(ProbeKind::user, "||main|"));
  EXPECT_EQ(fields("user:Parser::parse"), Fields(ProbeKind::user, "||Parser::parse|"));
  EXPECT_EQ(fields("user:./a/app:Parser::*"), Fields(ProbeKind::user, "./a/app||Parser::*|"));
  EXPECT_EQ(fields("user:f[abi:cxx11]"), Fields(ProbeKind::user, "||f[abi:cxx11]|"));
  EXPECT_EQ(fields("usdt:libc:libc:setjmp"), Fields(ProbeKind::usdt, "libc|libc|setjmp|"));
  EXPECT_TRUE(parse_probes("user:libc:malloc%return")->at(0).on_return);
}

TEST(ProbeSyntax, CommasSeparateOutsideBrackets) {
  EXPECT_THAT(names("f<a, b>,g(int, char), cpu/a=1,b=2/,h"),
              ElementsAre("f<a, b>", "g(int, char)", "a=1,b=2", "h"));
  EXPECT_THAT(names("user:/a:f,user:/b:g"), ElementsAre("f", "g"));
  EXPECT_THAT(names("S::operator<,S::operator(),S::operator->,S::operator/"),
              ElementsAre("S::operator<", "S::operator()", "S::operator->", "S::operator/"));
}

TEST(ProbeSyntax, GroupsShareModifiers) {
  const std::vector<Probe> probes = parse_probes("a,{b,c}:u,{d}").take();
  ASSERT_EQ(probes.size(), 4U);
  EXPECT_THAT((std::array{probes[0].group, probes[1].group, probes[2].group, probes[3].group}),
              ElementsAre(-1, 0, 0, 1));
  EXPECT_EQ(probes[2].modifiers, "u");
}

TEST(ProbeSyntax, CaretIsUnderTheFault) {
  EXPECT_EQ(caret("a,,b"), "  ^");
  EXPECT_EQ(caret("f(int"), " ^");
  EXPECT_EQ(caret("user:a:b:c"), "         ^");
  EXPECT_EQ(caret("main%retrun"), "    ^");
  EXPECT_EQ(caret("usdt:a:b"), "        ^");
}

TEST(ProbeSyntax, AnyTextParsesOrIsLocated) {
  check_property([] {
    const auto pieces = *rc::gen::container<std::vector<std::string>>(
        rc::gen::element<std::string>("user", "usdt", "operator", "a", "u", ":", "::", ",", "/", "{", "}",
                                      "<", ">", "(", ")", "%return", "\\", " "));
    std::string text;
    for (const std::string& piece : pieces) text += piece;
    const Result<std::vector<Probe>> probes = parse_probes(text);
    RC_ASSERT((probes ? !probes->empty() : probes.error().message.ends_with('^')));
  });
}

}  // namespace
}  // namespace sonde
