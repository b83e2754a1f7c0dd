#include "cli/report/sample_options.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "kernel/cpus.h"

namespace sonde {
namespace {

using ChainLayout = ChainStyle::Layout;

template <typename Value, size_t kSize>
std::optional<Value> look_up(const std::pair<std::string_view, Value> (&table)[kSize],
                             std::string_view name) {
  const auto* found = std::ranges::find(table, name, &std::pair<std::string_view, Value>::first);
  return found != std::end(table) ? std::optional{found->second} : std::nullopt;
}

std::optional<double> number_in(std::string_view text) {
  double number = 0;
  return absl::SimpleAtod(std::string{text}, &number) && std::isfinite(number) && number >= 0
             ? std::optional{number}
             : std::nullopt;
}

Result<void> apply_chain_mode(std::string_view mode, SampleTableStyle& style) {
  constexpr std::pair<std::string_view, ChainLayout> kLayouts[] = {{"none", ChainLayout::none},
                                                                   {"graph", ChainLayout::graph},
                                                                   {"fractal", ChainLayout::fractal},
                                                                   {"flat", ChainLayout::flat},
                                                                   {"folded", ChainLayout::folded}};
  constexpr std::pair<std::string_view, Toward> kOrders[] = {{"caller", Toward::callees},
                                                             {"callee", Toward::callers}};
  constexpr std::pair<std::string_view, ChainStyle::Value> kValues[] = {
      {"percent", ChainStyle::Value::percent},
      {"period", ChainStyle::Value::period},
      {"count", ChainStyle::Value::count}};
  size_t numbers = 0;
  for (const std::string_view word : split(mode, ',')) {
    if (const std::optional<ChainLayout> layout = look_up(kLayouts, word)) {
      style.chains.layout = *layout;
    } else if (const std::optional<Toward> toward = look_up(kOrders, word)) {
      style.order.toward = *toward;
    } else if (const std::optional<ChainStyle::Value> value = look_up(kValues, word)) {
      style.chains.value = *value;
    } else if (const std::optional<double> number = number_in(word);
               number && numbers < 2 && *number <= (numbers == 0 ? 100 : 1e9)) {
      if (numbers == 0) {
        style.chains.least_percent = *number;
      } else {
        style.chains.most_chains = static_cast<uint64_t>(*number);
      }
      ++numbers;
    } else if (word == "srcline" || word == "address") {
      style.chains.by_source = true;
    } else if (word != "function") {
      return located_error(
          mode, static_cast<size_t>(word.data() - mode.data()),
          "--call-graph takes graph, fractal, flat, folded or none; a least percentage; a most of chains; "
          "caller or callee; function or srcline; and percent, period or count");
    }
  }
  return {};
}

Result<std::vector<int>> task_numbers(std::string_view option, const std::vector<std::string>& lists) {
  std::vector<int> numbers;
  for (const std::string& list : lists) {
    for (const std::string_view word : split(list, ',')) {
      const std::optional<uint64_t> id = parse_number(word);
      if (!id || *id > INT32_MAX) return error("{} needs numbers, not '{}'", option, printable(word));
      numbers.push_back(static_cast<int>(*id));
    }
  }
  std::ranges::sort(numbers);
  return numbers;
}

// Parses "10%-20%", or "10%/2" for the second tenth.
std::optional<std::pair<double, double>> percent_range(std::string_view text) {
  const size_t sign = text.find('%');
  const std::optional<double> first = number_in(text.substr(0, sign));
  if (!first || sign == std::string_view::npos) return std::nullopt;
  const std::string_view rest = text.substr(sign + 1);
  if (rest.empty()) return std::pair{0.0, *first};
  if (rest.starts_with('/')) {
    const std::optional<double> slice = number_in(rest.substr(1));
    if (slice) return std::pair{*first * (*slice - 1), *first * *slice};
  } else if (rest.starts_with('-') && rest.ends_with('%')) {
    const std::optional<double> last = number_in(rest.substr(1, rest.size() - 2));
    if (last) return std::pair{*first, *last};
  }
  return std::nullopt;
}

// Turns "START,STOP" in seconds into nanoseconds. Either end may be left out.
std::optional<std::pair<double, double>> seconds_range(std::string_view text) {
  const std::vector<std::string_view> ends = split(text, ',');
  const std::optional<double> start = ends.front().empty() ? 0 : number_in(ends.front());
  const std::optional<double> stop = ends.size() == 1 || ends.back().empty() ? 1e10 : number_in(ends.back());
  if (!start || !stop || ends.size() > 2) return std::nullopt;
  return std::pair{*start * 1e9, *stop * 1e9};
}

Result<TimeRanges> parse_time_ranges(std::string_view text) {
  TimeRanges times{{}, text.find('%') != std::string_view::npos};
  for (const std::string_view piece : times.in_percent ? split(text, ',') : words_of(text)) {
    const auto range = times.in_percent ? percent_range(piece) : seconds_range(piece);
    if (!range || range->first < 0 || range->first > range->second ||
        (times.in_percent && range->second > 100))
      return error("--time needs 'START,STOP' in seconds, or 10%-20%, or 10%/2, not '{}'", piece);
    times.ranges.push_back(*range);
  }
  return times;
}

Selection::Names names_in(const std::vector<std::string>& lists) {
  Selection::Names names;
  for (const std::string& list : lists) {
    for (const std::string_view name : split(list, ',')) names.emplace(name);
  }
  return names;
}

}  // namespace

Result<double> parse_percent(std::string_view option, std::string_view text) {
  const std::optional<double> number = number_in(text.substr(0, text.size() - (text.ends_with('%') ? 1 : 0)));
  if (!number || *number > 100) return error("{} needs a percentage from 0 to 100, not '{}'", option, text);
  return *number;
}

void SampleOptions::add_to(Options& options) {
  options.in_order("-e,--event", "PROBE", selections, "Only these events");
  options.in_order("--filter", "EXPR", selections, "Of a trace's -e before it, only the events that pass");
  options.texts("-c,--comm,--comms", "NAMES", comms, "Only these commands");
  options.texts("-C,--cpu", "CPUS", cpus, "Only these CPUs, as in 0,2-3");
  options.texts("--pid", "PIDS", pids, "Only these processes; of ftrace's traces, threads too");
  options.texts("--tid", "TIDS", tids, "Only these threads");
  options.text("--time", "RANGES", time,
               "Only these times: 'START,STOP ...' in seconds, or 10%-20%, or 10%/2");
  options.text("--kallsyms", "FILE", kallsyms, "A copy of the recorded kernel's /proc/kallsyms");
  options.begin_group("Of perf.data");
  options.flag("--stdio", stdio, "Print the table, even on a terminal");
  options.text("-g,--call-graph", "[MODE]", chains, "How to show call chains; by default, graph,0.5,caller");
  options.flag("--children", children, "Give each caller a row, with all that ran beneath it; the default");
  options.flag("--no-children", no_children, "Only the functions that were running");
  options.texts("-d,--dsos", "NAMES", dsos, "Only the samples that were running in these objects");
  options.texts("-S,--symbols", "NAMES", symbols, "Only the samples that were running in these functions");
  options.text("--percent-limit", "PERCENT", percent_limit, "Leave out lighter rows and chains");
  options.flag("-n,--show-nr-samples", counts, "Add each row's number of samples");
  options.flag("--header", header, "Begin with the machine and the command");
  options.flag("--header-only", header_only, "Show nothing else");
  options.flag("--events", events, "Print each sample, as perf script does");
  options.flag("--ns", nanoseconds, "With --events, times in nanoseconds");
  options.flag("--no-inline", no_inline, "No frames for inlined functions");
  options.flag("--source-lines", source_lines, "Add each frame's file and line");
  options.text("--symfs", "FOLDER", symfs, "Look for programs and libraries beneath this folder");
  options.refuse("-k,--vmlinux", "the kernel's names come from kallsyms; give a copy with --kallsyms");
  options.refuse("-b,--branch-stack,--mem-mode,--itrace", "sonde reads samples and their call chains only");
  options.refuse("--fields,--field-separator", "-o FILE.jsonl has every field");
  options.refuse("-U,--hide-unresolved", "choose objects with --dsos, or functions with --symbols");
  options.refuse("-G,--inverted", "use -g caller or -g callee");
}

std::vector<std::string> SampleOptions::with_chain_modes(Arguments arguments) {
  std::vector<std::string> words{arguments.begin(), arguments.end()};
  for (size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    if (words[i] != "-g" && words[i] != "--call-graph") continue;
    SampleTableStyle ignored;
    // Only the list's first word is tried, so that a mistake later in the list is reported as a bad mode.
    const bool has_mode = i + 1 < words.size() && apply_chain_mode(split(words[i + 1], ',').front(), ignored);
    if (!has_mode) words[i] = "--call-graph=graph";
  }
  return words;
}

std::vector<std::string> SampleOptions::wanted_events() const {
  std::vector<std::string> names(selections.size());
  std::ranges::transform(selections, names.begin(), &Options::Given::value);
  return names;
}

std::string SampleOptions::first_given(Group group) const {
  enum class Use { table, samples, samples_and_logs };
  const std::tuple<const char*, bool, Use> all[] = {
      {"--call-graph", chains.has_value(), Use::table},
      {"--children", children, Use::table},
      {"--no-children", no_children, Use::table},
      {"--percent-limit", percent_limit.has_value(), Use::table},
      {"--show-nr-samples", counts, Use::table},
      {"--comms", !comms.empty(), Use::samples_and_logs},
      {"--cpu", !cpus.empty(), Use::samples_and_logs},
      {"--pid", !pids.empty(), Use::samples_and_logs},
      {"--tid", !tids.empty(), Use::samples_and_logs},
      {"--dsos", !dsos.empty(), Use::samples},
      {"--symbols", !symbols.empty(), Use::samples},
      {"--event", !selections.empty(), Use::samples_and_logs},
      {"--time", time.has_value(), Use::samples_and_logs},
      {"--header", header || header_only, Use::samples},
      {"--events", events, Use::samples_and_logs},
      {"--ns", nanoseconds, Use::samples_and_logs},
      {"--no-inline", no_inline, Use::samples},
      {"--source-lines", source_lines, Use::samples},
      {"--kallsyms", kallsyms.has_value(), Use::samples_and_logs},
      {"--symfs", symfs.has_value(), Use::samples}};
  for (const auto& [name, is_given, use] : all) {
    const bool is_in_group = (group == Group::table && use == Use::table) ||
                             (group == Group::recording && use != Use::table) ||
                             (group == Group::only_samples && use != Use::samples_and_logs);
    if (is_given && is_in_group) return name;
  }
  return {};
}

Result<SampleTableStyle> SampleOptions::style(const std::optional<std::string>& sort) const {
  constexpr std::pair<std::string_view, SampleKey> kKeys[] = {
      {"comm", SampleKey::comm},     {"pid", SampleKey::pid},         {"tid", SampleKey::pid},
      {"cpu", SampleKey::cpu},       {"dso", SampleKey::dso},         {"sym", SampleKey::symbol},
      {"symbol", SampleKey::symbol}, {"srcline", SampleKey::srcline}, {"trace", SampleKey::trace}};
  if (children && no_children) return error("--children and --no-children contradict each other");
  SampleTableStyle style;
  style.order.children = !no_children;
  // As in perf, the chains under a row of self time lead to its callers.
  style.order.toward = no_children ? Toward::callers : Toward::callees;
  style.shows_counts = counts;
  if (percent_limit)
    style.chains.least_percent = style.least_percent = TRY(parse_percent("--percent-limit", *percent_limit));
  if (chains) TRY(apply_chain_mode(*chains, style));
  for (const std::string_view name : sort ? split(*sort, ',') : std::vector<std::string_view>{}) {
    const std::optional<SampleKey> key = look_up(kKeys, name);
    if (key) style.order.keys.push_back(*key);
    if (!key && name != "overhead")
      return error("samples can be sorted by comm, pid, cpu, dso, symbol, srcline and trace, not '{}'", name);
  }
  return style;
}

FrameDetail SampleOptions::detail(const SampleTableStyle& style) const {
  return {!no_inline, source_lines || style.chains.by_source ||
                          std::ranges::count(style.order.keys, SampleKey::srcline) > 0};
}

Result<Selection> SampleOptions::selection() const {
  Selection made{.comms = names_in(comms),
                 .events = wanted_events(),
                 .objects = names_in(dsos),
                 .functions = names_in(symbols)};
  if (time) made.times = TRY(parse_time_ranges(*time));
  if (!cpus.empty())
    made.cpus = TRY(parse_cpu_list(absl::StrReplaceAll(absl::StrJoin(cpus, ","), {{":", ","}})));
  made.pids = TRY(task_numbers("--pid", pids));
  made.tids = TRY(task_numbers("--tid", tids));
  return made;
}

}  // namespace sonde
