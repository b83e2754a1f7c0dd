#include "model/rows/total_rows.h"

#include <cmath>

#include "model/profile/known_figures.h"

namespace sonde {
namespace {

constexpr ColumnType kCount = ColumnType::uint64;
constexpr ColumnType kTime = ColumnType::int64;

Column stack_column() { return {"stack", ColumnType::text, Column::Form::list}; }

const RowType& profile_type(bool of_paths, bool per_thread) {
  static const std::vector<Column> of_function{{"function"},
                                               {"object"},
                                               {"calls", kCount},
                                               {"total_ns", kTime},
                                               {"self_ns", kTime},
                                               {"mean_ns", kTime},
                                               {"max_ns", kTime},
                                               {"untimed_calls", kCount},
                                               {"sampled_calls", kCount},
                                               {"total_error_ns", kTime},
                                               {"self_error_ns", kTime},
                                               {"lower_bound", ColumnType::boolean}};
  static const std::vector<Column> of_path{{"function"},
                                           {"object"},
                                           {"calls", kCount},
                                           {"total_ns", kTime},
                                           {"self_ns", kTime},
                                           stack_column(),
                                           {"total_error_ns", kTime},
                                           {"self_error_ns", kTime},
                                           {"lower_bound", ColumnType::boolean}};
  constexpr RowType::Has kThread{.pid = true, .task = true};
  static const RowType types[2][2] = {
      {{"profile", {}, {}, of_function}, {"profile", {}, kThread, of_function}},
      {{"paths", {}, {}, of_path}, {"paths", {}, kThread, of_path}}};
  return types[of_paths ? 1 : 0][per_thread ? 1 : 0];
}

template <typename Integer>
void add_figure(Cells& cells, bool is_known, Integer figure) {
  if (!is_known) return cells.add_null();
  cells.add_number(figure);
}

}  // namespace

void add_profile_rows(RowSink& sink, const Profile& profile, const Presentation& presentation) {
  const RunFacts& run = profile.run;
  const RowType& type = profile_type(presentation.tree, run.per_thread);
  Cells cells;
  const auto begin = [&](const Function& function) {
    cells.clear();
    cells.add_text(function.name);
    cells.add_text(function.object);
  };
  for (const ThreadProfile& thread : profile.threads) {
    const Row row{.type = &type, .cells = &cells, .pid = thread.pid, .tid = thread.tid, .comm = thread.name};
    const CallTree& tree = thread.tree;
    const std::vector<int64_t> inclusive = tree.inclusive_ns();
    for (NodeId id = 1; presentation.tree && id < tree.size(); ++id) {
      begin(profile.functions[tree[id].function]);
      add_figure(cells, has_calls(run, tree[id]), tree[id].calls);
      add_figure(cells, run.has_times, inclusive[id]);
      add_figure(cells, run.has_times, tree[id].self_ns);
      const size_t list = cells.open_list();
      for (NodeId up = id; up != CallTree::kRoot; up = tree[up].parent)
        cells.add_text(profile.functions[tree[up].function].name);
      cells.close_list(list);
      add_figure(cells, run.has_times, std::lround(tree[id].total_error_ns));
      add_figure(cells, run.has_times, std::lround(tree[id].self_error_ns));
      cells.add_number(profile.functions[tree[id].function].is_lower_bound);
      sink.add(row);
    }
    if (presentation.tree) continue;
    for (const auto& [function, totals] : presented_rows(profile, thread.totals, presentation)) {
      const KnownFigures known{run, totals};
      begin(*function);
      cells.add_number_or_null(known.calls);
      for (const auto& time : {known.total_ns, known.self_ns, known.mean_ns, known.max_ns})
        cells.add_number_or_null(time);
      cells.add_number_or_null(known.untimed_calls);
      cells.add_number_or_null(known.sampled_calls);
      cells.add_number_or_null(known.total_error_ns);
      cells.add_number_or_null(known.self_error_ns);
      cells.add_number(function->is_lower_bound);
      sink.add(row);
    }
  }
}

void add_stack_rows(RowSink& sink, const Stacks& stacks) {
  static const RowType type{
      "stacks",
      {},
      {},
      {{"event"}, {"comm"}, {"function"}, {"object"}, {"count", kCount}, {"weight", kCount}, stack_column()}};
  Cells cells;
  for (const StackSet& set : stacks.sets) {
    for (const StackSet::Stack& stack : set.stacks()) {
      const Frame& innermost = stacks.frames[stack.frames.front()];
      cells.clear();
      cells.add_text_or_null(set.event);
      cells.add_text_or_null(stacks.origins[stack.origin].comm);
      cells.add_text(innermost.name_and_source());
      cells.add_text_or_null(innermost.object);
      cells.add_number(stack.amount.count);
      cells.add_number(stack.amount.weight);
      const size_t list = cells.open_list();
      for (const FrameId id : stack.frames) cells.add_text(stacks.frames[id].name_and_source());
      cells.close_list(list);
      sink.add({&type, &cells});
    }
  }
}

std::string count_label(const Count& count) {
  std::string label = count.event;
  if (count.cpu) label += fmt::format(" CPU{}", *count.cpu);
  for (const std::string* part : {&count.thread, &count.cgroup}) {
    if (!part->empty()) label += ' ' + *part;
  }
  return label;
}

void add_count_rows(RowSink& sink, const CountTable& table, int64_t start_unix_ns) {
  constexpr ColumnType kReal = ColumnType::real;
  static const RowType type{"counts",
                            {},
                            {.time = true, .duration = true},
                            {{"cpu", ColumnType::int32},
                             {"thread"},
                             {"cgroup"},
                             {"event"},
                             {"status", ColumnType::enumerator},
                             {"value", kReal},
                             {"unit"},
                             {"spread_percent", kReal},
                             {"enabled_ns", kCount},
                             {"running_ns", kCount},
                             {"rate", kReal},
                             {"rate_unit"}}};
  const int64_t duration_ns = std::llround(table.seconds * 1e9);
  const int64_t end_ns = std::llround(table.interval_end.value_or(table.seconds) * 1e9);
  Cells cells;
  const auto add_real = [&](const std::optional<double>& real) {
    if (!real) return cells.add_null();
    cells.add_real(*real);
  };
  for (const Count& count : table.counts) {
    const std::optional<double> value =
        count.status == CountStatus::counted ? std::optional{static_cast<double>(count.value)} : std::nullopt;
    if (!value && sink.is_timeline()) continue;
    cells.clear();
    cells.add_number_or_null(count.cpu);
    cells.add_text_or_null(count.thread);
    cells.add_text_or_null(count.cgroup);
    cells.add_text(count.event);
    cells.add_text(status_key(count));
    add_real(value);
    cells.add_text_or_null(count.unit);
    add_real(count.spread_percent);
    cells.add_number(count.enabled_ns);
    cells.add_number(count.running_ns);
    add_real(count.rate ? std::optional{count.rate->value} : std::nullopt);
    cells.add_text_or_null(count.rate ? count.rate->unit : "");
    const std::string label = count_label(count) + (count.unit.empty() ? "" : " (" + count.unit + ")");
    sink.add({.type = &type,
              .cells = &cells,
              .time_ns = start_unix_ns + end_ns - duration_ns,
              .duration_ns = duration_ns,
              .label = label,
              .level = value});
  }
}

}  // namespace sonde
