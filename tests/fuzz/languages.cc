// Probes, filters and scripts: parsed and compiled, and never attached or run.
#include "ir/filter/filter.h"
#include "ir/filter/kernel_filter.h"
#include "ir/filter/recorded_filter.h"
#include "made_up_machine.h"
#include "probe/syntax.h"
#include "script/compile/compiler.h"
#include "script/syntax/parser.h"
#include "target.h"

namespace sonde::fuzz {
namespace {

void read_probes(std::string_view input) {
  const Result<std::vector<Probe>> probes = parse_probes(input);
  if (is_accepted(probes)) INVARIANT(!probes->empty());
}

class SomeFields final : public LoggedBody {
  void write(TextBuffer& /*out*/) const override {}
  void write_raw(TextBuffer& /*out*/) const override {}
  void write_values(TextBuffer& /*out*/) const override {}
  EventFields fields() const override {
    return {{"count", UINT64_MAX}, {"ret", INT64_MIN}, {"buf", "text"}, {"at", std::vector<int64_t>{1, -1}}};
  }
};

// Compiles the filter three ways: as a live run's handler, over a recorded event, and for the kernel.
void read_filter(std::string_view input) {
  Result<ir::Filter> filter = ir::parse_filter(input);
  if (!is_accepted(filter)) return;
  Signature signature;
  for (const Member& parameter : made_up_types().functions("vfs_read").front().members()) {
    const Place place{Place::Base::in_register, signature.variables.size()};
    signature.variables.push_back({std::string{parameter.name}, parameter.type, place, true});
  }
  const ir::CallPredicates predicates{{{*filter}}, std::move(signature)};
  if (is_accepted(predicates.check(true))) is_accepted(predicates.as_handler());

  ir::RecordedFilter recorded{*filter};
  const SomeFields body;
  recorded.passes({.comm = "cat", .body = &body});
  is_accepted(recorded.check());

  const std::vector<EventField> fields{
      {"fd", "unsigned int", 16, 8}, {"count", "size_t", 24, 8}, {"buf", "char[16]", 32, 16}};
  ir::divide_filter(*filter, {"syscalls", "sys_enter_write"}, fields, {});
}

// This leaves out the library, which takes far longer to read than an input does.
Result<void> parse_without_library(std::string_view input) {
  const script::Source source{"input", std::string{input}};
  const std::vector<std::string> arguments{"1", "begin"};
  script::Macros macros;
  const auto tokens = TRY(script::preprocess(script::tokens_of(source, arguments), {}, macros));
  script::text_of(TRY(script::parse_file(tokens)));
  return {};
}

void parse_script(std::string_view input) { is_accepted(parse_without_library(input)); }

void compile_script(std::string_view input) {
  // Reading the library takes most of the time, so it is spent only on what may reach the compiler.
  // The library's macros are expressions, and parse as operators when they are unknown.
  if (!parse_without_library(input)) return;
  const auto text = script::Script::read({"input", std::string{input}}, {"1", "begin"}, {});
  if (!is_accepted(text)) return;
  RunningKernel kernel;
  script::Environment env{**text, kernel, {}};
  if (const auto program = script::compile(env, {}); is_accepted(program)) script::describe(**program);
}

const Target kProbes{"probes", [] { return Trial{read_probes}; }};
const Target kFilter{"filter", [] { return Trial{read_filter}; }};
const Target kScriptSyntax{"script_syntax", [] { return Trial{parse_script}; }};
const Target kScript{"script", [] { return Trial{compile_script}; }};

}  // namespace
}  // namespace sonde::fuzz
