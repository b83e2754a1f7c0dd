// What the language itself provides: printing, the operators that begin with @, and what the library is built
// on.
#include <algorithm>
#include <array>

#include "base/text.h"
#include "script/compile/elaborator.h"
#include "script/compile/natives.h"

namespace sonde::script {
namespace {

template <size_t kSize>
std::optional<size_t> position_in(const std::array<std::string_view, kSize>& names, std::string_view name) {
  const auto* found = std::ranges::find(names, name);
  return found != names.end() ? std::optional<size_t>{found - names.begin()} : std::nullopt;
}

// The library's names for the values of Context, ir::ProcessFact, SiteFact and NameTable, in the order of
// those enumerations.
constexpr std::array<std::string_view, 15> kContexts{"__register",  "__program_register",
                                                     "__word",      "__result",
                                                     "__load_bias", "__ids",
                                                     "__task",      "__user",
                                                     "__cpu",       "__time",
                                                     "__name",      "__target",
                                                     "__epoch",     "__pid_level",
                                                     "__program"};
constexpr std::array<std::string_view, 11> kProcessFacts{
    "parent",         "process group",   "session",         "user",          "effective user",
    "group",          "effective group", "arguments start", "arguments end", "environment start",
    "environment end"};
constexpr std::array<std::string_view, 7> kFacts{"__site_point", "__site_probe",    "__site_function",
                                                 "__site_name",  "__site_provider", "__site_number",
                                                 "__site_index"};
constexpr std::array<std::string_view, 4> kTables{"__error_name", "__signal_name", "__syscall_name",
                                                  "__hex_byte"};

bool is_site(const Handler& handler, std::string_view what) {
  const Site& site = handler.site();
  if (what == "return") return handler.at_return;
  if (what == "in kernel") return site.runs_in_kernel();
  if (what == "syscall") return site.kind == Site::Kind::syscall;
  if (what == "kernel function") return site.kind == Site::Kind::kernel_function;
  if (what == "program") return site.kind == Site::Kind::program;
  if (what == "hook") return site.is_hooked;
  if (what == "sample") return site.kind == Site::Kind::sample;
  if (what == "existing") return site.kind == Site::Kind::existing_process;
  if (what == "before call") return site.is_before_call;
  if (what == "goroutine") return site.points.on_goroutine;
  return what == "new task" && site.is_of_new_task;
}

// Returns the format that print(), println(), printd() or printdln() amounts to.
Format format_for_list(size_t count, const std::string& separator, bool ends_line) {
  Format format(count + 1);
  for (size_t i = 0; i < count; ++i) format[i].letter = Conversion::kByType;
  for (size_t i = 1; i < count; ++i) format[i].before = separator;
  if (ends_line) format.back().before += '\n';
  return format;
}

}  // namespace

Result<std::optional<Node>> Elaborator::builtin(const std::string& name, Location at,
                                                std::vector<Node>& arguments) {
  struct Plain {
    std::string_view name;
    Kind kind;
    size_t arguments;
  };
  for (const Plain& plain :
       {Plain{"exit", Kind::exit, 0}, {"error", Kind::raise, 1}, {"strlen", Kind::length, 1}}) {
    if (plain.name != name) continue;
    if (arguments.size() != plain.arguments)
      return error_at(at, "{}() takes {}", name, counted(plain.arguments, "argument"));
    return std::optional{Node{plain.kind, at, std::move(arguments)}};
  }
  const bool is_private = name.starts_with("__");
  if (is_private && !frame().file->source->is_builtin) return std::optional<Node>{};
  if (std::ranges::count(natives(), name, &Native::name) > 0)
    return std::optional{TRY(native(name, at, std::move(arguments)))};
  return is_private ? std::optional{TRY(private_builtin(name, at, std::move(arguments)))} : std::nullopt;
}

Result<Node> Elaborator::private_builtin(const std::string& name, Location at, std::vector<Node> arguments) {
  if (const std::optional<size_t> context = position_in(kContexts, name)) {
    INVARIANT(arguments.empty() || arguments[0].is_constant());
    handler_.uses_result |= name == "__result" && defined_depth_ == 0;
    return context_node(at, static_cast<Context>(*context), arguments.empty() ? 0 : arguments[0].number);
  }
  if (const std::optional<size_t> fact = position_in(kFacts, name))
    return with_detail(node_of(Kind::site_fact, at), *fact);
  if (const std::optional<size_t> table = position_in(kTables, name))
    return with_detail(Node{Kind::pick, at, std::move(arguments)}, *table);
  if (name == "__process")
    return context_node(at, Context::process_fact,
                        static_cast<int64_t>(position_in(kProcessFacts, arguments[0].text).value()));
  if (name == "__site_is") return number_node(at, is_site(handler_, arguments[0].text));
  if (name == "__refuse") return error_at(at, "{}", arguments[0].text);
  if (name == "__tick_rate") return number_node(at, tick_rate());
  if (name == "__text_size") return number_node(at, shared_.program.limits.text_size - 1);
  if (name == "__read")
    return with_detail(node_of(Kind::read, at, std::move(arguments[0])), 0, arguments[1].number);
  if (name == "__extend")
    return extended_node(std::move(arguments[0]), static_cast<uint32_t>(arguments[1].number),
                         arguments[2].number != 0);
  const Kind kind = name == "__read_text" ? Kind::read_text : name == "__slice" ? Kind::slice : Kind::byte;
  INVARIANT(kind != Kind::byte || name == "__byte");
  return Node{kind, at, std::move(arguments)};
}

Result<Node> Elaborator::native(const std::string& name, Location at, std::vector<Node> arguments) {
  const auto found = std::ranges::find(natives(), name, &Native::name);
  if (arguments.size() != found->types.size() - 1)
    return error_at(at, "{}() takes {}", name, counted(found->types.size() - 1, "argument"));
  handler_.captures |= found->captures;
  return with_slot(Node{Kind::native, at, std::move(arguments)},
                   static_cast<uint32_t>(found - natives().begin()));
}

Result<Node> Elaborator::printing(const Syntax& syntax) {
  const Location at = place(syntax);
  const std::string& name = syntax.word;
  const Kind kind = name.starts_with('s') ? Kind::format : Kind::print;
  std::vector<Node> arguments = TRY(expressions(syntax.parts));
  const bool has_format = name.ends_with('f');
  std::string first;
  if (has_format || name.find("printd") != std::string::npos) {
    if (arguments.empty() || arguments[0].kind != Kind::text)
      return error_at(arguments.empty() ? at : arguments[0].at, "{}() begins with a {} in quotes{}", name,
                      has_format ? "format" : "separator",
                      has_format ? R"(, as in printf("%s\n", text))" : "");
    first = arguments[0].text;
    arguments.erase(arguments.begin());
  }
  Result<Format> format =
      has_format ? parse_format(first) : format_for_list(arguments.size(), first, name.ends_with("ln"));
  if (!format) return error_at(place(syntax.parts[0]), "{}", format.error().message);
  return formatted(at, format.take(), std::move(arguments), kind);
}

Result<Node> Elaborator::formatted(Location at, Format format, std::vector<Node> arguments, Kind kind) {
  size_t taken = 0;
  for (const Conversion& conversion : format) taken += conversion.arguments().size();
  if (taken != arguments.size())
    return error_at(at, "the format takes {}, and is given {}", counted(taken, "argument"), arguments.size());
  std::vector<Node> before;
  taken = 0;
  for (const Conversion& conversion : format) {
    taken += conversion.arguments().size();
    if (conversion.letter != 'm' && conversion.letter != 'M') continue;
    const int fixed = conversion.precision != Conversion::kAbsent ? conversion.precision : conversion.width;
    Node size = number_node(at, fixed == Conversion::kAbsent ? 1 : fixed);
    if (fixed == Conversion::kFromArgument)
      size = arguments[taken - 2] = to_temporary(std::move(arguments[taken - 2]), before);
    arguments[taken - 1] =
        TRY(call_library("__hex_memory", at, {std::move(arguments[taken - 1]), std::move(size)}));
  }
  Node made{kind, at, std::move(arguments)};
  made.format = std::make_shared<Format>(std::move(format));
  return sequence_node(std::move(before), std::move(made));
}

Result<Elaborator::Element> Elaborator::statistic(const Syntax& operand) {
  std::optional<Element> found = TRY(element(operand));
  if (!found) return error_at(place(operand), "this must be a global that <<< adds to");
  shared_.program.globals[found->slot].is_read = true;
  return *std::move(found);
}

Result<Elaborator::Element> Elaborator::histogram_of(const Syntax& syntax) {
  constexpr int64_t kMostBuckets = 1000;
  const Location at = place(syntax);
  const bool is_linear = syntax.word == "@hist_linear";
  if (syntax.parts.size() != (is_linear ? 4 : 1) || (!is_linear && syntax.word != "@hist_log"))
    return error_at(at,
                    "the histograms are @hist_log(VARIABLE) and @hist_linear(VARIABLE, START, STOP, STEP)");
  Element found = TRY(statistic(syntax.parts[0]));
  Histogram shape{Histogram::Scale::logarithmic};
  if (is_linear) {
    const std::vector<Node> bounds = TRY(expressions(std::span{syntax.parts}.subspan(1)));
    if (std::ranges::count(bounds, Kind::number, &Node::kind) != 3)
      return error_at(at, "a histogram's start, stop and step must be constant numbers");
    shape = {Histogram::Scale::linear, bounds[0].number, bounds[1].number, bounds[2].number};
    int64_t span = 0;
    if (shape.step < 1 || __builtin_sub_overflow(shape.stop, shape.start, &span) || span < 0 ||
        span / shape.step > kMostBuckets)
      return error_at(at, "a histogram goes up from its start to its stop, in at most {} steps",
                      grouped(kMostBuckets));
  }
  Global& global = shared_.program.globals[found.slot];
  if (global.statistics.histogram.scale != Histogram::Scale::none && global.statistics.histogram != shape)
    return error_at(at, "'{}' has another histogram already; add the samples to a second global",
                    global.name);
  global.statistics.histogram = shape;
  return found;
}

Result<Node> Elaborator::special(const Syntax& syntax) {
  const Location at = place(syntax);
  const std::string& name = syntax.word;
  const std::vector<Syntax>& parts = syntax.parts;
  if (name.starts_with("@hist_")) return TRY(histogram_of(syntax)).node(Kind::histogram, at);
  if (name == "@cast") return cast(syntax);
  const std::optional<Extractor> extractor = extractor_named(name);
  const std::vector<std::string> others{"@defined", "@entry", "@const"};
  if (!extractor && std::ranges::count(others, name) == 0) {
    const std::vector<std::string> known{"@count",   "@sum",      "@min",      "@max",
                                         "@avg",     "@variance", "@hist_log", "@hist_linear",
                                         "@defined", "@entry",    "@cast",     "@var"};
    return error_at(at, "there is no operator or macro {}{}", name, did_you_mean(near_matches(name, known)));
  }
  // SystemTap's @variance may be given the bits of precision to work with. sonde ignores them.
  if (parts.size() != 1 && (extractor != Extractor::variance || parts.size() != 2))
    return error_at(at, "{} takes one argument", name);
  if (name == "@defined") return number_node(at, is_defined(parts[0]));
  if (name == "@entry" && (!handler_.at_return || frame().function != nullptr))
    return error_at(at, "@entry belongs in the body of a .return probe");
  if (name == "@entry") return at_entry(parts[0]);
  if (!extractor) {
    const std::optional<int64_t> value = TRY(shared_.env.kernel.types())->enumerator_named(parts[0].word);
    if (!value)
      return error_at(at, "the kernel has no enumerator of this name; a macro's value must be written out");
    return number_node(at, *value);
  }
  const Element found = TRY(statistic(parts[0]));
  shared_.program.globals[found.slot].statistics.need(*extractor);
  return with_detail(found.node(Kind::extract, at), *extractor);
}

}  // namespace sonde::script
