#include "view/page_data.h"

#include <algorithm>
#include <cmath>
#include <ctime>

#include "base/text.h"
#include "format/json/values.h"
#include "model/profile/comparison.h"
#include "model/profile/known_figures.h"
#include "view/text/remarks.h"
#include "view/text/time_text.h"

namespace sonde {
namespace {

// A page's profiles share these limits. A page of this size is some ten megabytes, and opens in a second.
constexpr size_t kMostPaths = 250'000;
constexpr size_t kMostFunctions = 100'000;  // Besides those on the paths.

using Figures = Flame::Figures;

// A column of the table of functions.
struct Column {
  std::string title;
  bool is_time;
  const char* role;  // "plain", "share" of the whole, or "change".
  std::function<Json(FunctionId)> value;
  std::function<Json(FunctionId)> text;  // If set, what to show in place of a value, or null.
};

class ProfileData {
 public:
  ProfileData(Flame flame, size_t profiles) : flame_(std::move(flame)), whole_(flame_.whole()) {
    if (const size_t merged = merge_light_paths(flame_, kMostPaths / profiles))
      notes_.push_back(fmt::format(
          "The page holds the {} heaviest call paths. The other {} are merged into frames called {}, in the "
          "graph and among callers and callees. The table is exact.",
          grouped(kMostPaths / profiles), grouped(merged), kMergedName));
    choose_functions(kMostFunctions / profiles);
  }

  const Flame::Entry& function(FunctionId id) const { return flame_.functions[id]; }
  // Lists the function even if it has no weight, unless the table has been cut.
  void keep(FunctionId id) {
    if (places_[id] == kNoPlace && !is_cut_) place(id);
  }

  // `remark` is what there is to say of a function besides its figures.
  Json json(const std::vector<Column>& columns, std::string_view sort_by,
            const std::function<std::string(FunctionId)>& remark = {}) const {
    Json data{
        {"measures", Json::array()}, {"notes", notes_}, {"columns", Json::array()}, {"sortBy", sort_by}};
    for (size_t i = 0; i < flame_.measures.size(); ++i) {
      const Measure& measure = flame_.measures[i];
      data["measures"].push_back(
          {{"name", printable(measure.name)}, {"isTime", measure.is_time}, {"whole", whole_[i]}});
    }
    data["names"] = for_each_function([&](FunctionId id) { return printable(function(id).name); });
    data["objects"] = for_each_function([&](FunctionId id) { return printable(function(id).object); });
    data["kinds"] = for_each_function([&](FunctionId id) { return static_cast<int>(function(id).kind); });
    data["remarks"] = Json::object();
    for (const FunctionId id : functions_) {
      if (const std::string text = remark ? remark(id) : ""; !text.empty())
        data["remarks"][std::to_string(places_[id])] = printable(text);
    }
    for (const Column& column : columns) {
      data["columns"].push_back({{"title", column.title},
                                 {"isTime", column.is_time},
                                 {"role", column.role},
                                 {"values", for_each_function(column.value)}});
      if (column.text) data["columns"].back()["texts"] = for_each_function(column.text);
    }
    data["paths"] = flame_.has_paths() ? paths_json() : Json{};
    return data;
  }

 private:
  static constexpr uint32_t kNoPlace = UINT32_MAX;

  void place(FunctionId id) {
    places_[id] = static_cast<uint32_t>(functions_.size());
    functions_.push_back(id);
  }

  void choose_functions(size_t most) {
    places_.assign(flame_.functions.size(), kNoPlace);
    for (NodeId id = 1; id < flame_.tree.size(); ++id) keep(flame_.tree[id].function);
    std::vector<FunctionId> others;
    for (FunctionId id = 0; id < flame_.functions.size(); ++id) {
      if (places_[id] == kNoPlace && function(id).total != Figures{}) others.push_back(id);
    }
    std::ranges::stable_sort(others, std::greater{}, [&](FunctionId id) { return function(id).total; });
    for (const FunctionId id : std::span{others}.first(std::min(most, others.size()))) place(id);
    is_cut_ = others.size() > most;
    if (is_cut_)
      notes_.push_back(fmt::format("The table leaves out the lightest {}; JSON output has all.",
                                   counted(others.size() - most, "function")));
  }

  Json for_each_function(const std::function<Json(FunctionId)>& value) const {
    Json values = Json::array();
    for (const FunctionId id : functions_) values.push_back(value(id));
    return values;
  }

  Json paths_json() const {
    std::vector<size_t> depths;
    std::vector<uint32_t> functions;
    std::vector<std::vector<uint64_t>> self(flame_.measures.size());
    std::vector<int64_t> self_errors;
    std::vector<int64_t> total_errors;
    flame_.tree.walk(std::less<>{}, [&](std::span<const NodeId> path) {
      depths.push_back(path.size());
      functions.push_back(places_[flame_.tree[path.back()].function]);
      for (size_t i = 0; i < self.size(); ++i) self[i].push_back(flame_.self[path.back()][i]);
      const Flame::Errors errors = flame_.errors_of(path.back());
      self_errors.push_back(std::llround(errors.self));
      total_errors.push_back(std::llround(errors.total));
      return true;
    });
    Json paths{{"depths", depths}, {"functions", functions}, {"self", self}};
    if (!flame_.errors.empty()) paths["errors"] = {{"self", self_errors}, {"total", total_errors}};
    return paths;
  }

  Flame flame_;
  Figures whole_;
  std::vector<std::string> notes_;
  std::vector<FunctionId> functions_;  // The functions that are on the page.
  std::vector<uint32_t> places_;       // Each FunctionId's index in `functions_`.
  bool is_cut_ = false;
};

Json stacks_json(const Profile& profile, const ProfileData& data) {
  const std::vector<Measure> measures = measures_of(profile.run);
  const bool is_time = measures.front().is_time;
  std::vector<Column> columns{
      {"Total", is_time, "share", [&](FunctionId id) { return data.function(id).total[0]; }},
      {"Self", is_time, "share", [&](FunctionId id) { return data.function(id).self[0]; }}};
  const bool are_samples = profile.run.stacks->are_samples;
  if (measures.size() > 1) {
    columns.push_back({are_samples ? "Self samples" : "Calls", false, "plain", [&](FunctionId id) {
                         return (are_samples ? data.function(id).self : data.function(id).total)[1];
                       }});
  }
  // In a profile from `callers` the probed function has all of the self weight, so that would rank nothing.
  Json json = data.json(columns, are_samples ? "Self" : "Total");
  json["event"] = printable(profile.run.stacks->event);
  json["kind"] = "stacks";
  return json;
}

Json calls_json(const Profile& profile, const ProfileData& data) {
  const RunFacts& run = profile.run;
  const std::map<FunctionId, FunctionTotals> all = combined_totals(profile);
  std::vector<Column> columns;
  const auto add = [&](const char* title, bool is_time, const char* role, auto figure) {
    columns.push_back({title, is_time, role, [&all, &run, figure](FunctionId id) {
                         const auto totals = all.find(id);
                         if (totals == all.end()) return Json{};
                         const auto known = KnownFigures{run, totals->second}.*figure;
                         return known ? Json(*known) : Json{};
                       }});
  };
  const auto add_time = [&](const char* title, const char* role, auto figure, TimeText TimeTexts::*text) {
    add(title, true, role, figure);
    if (!run.sampling) return;
    columns.back().text = [&all, text](FunctionId id) {
      const auto totals = all.find(id);
      const TimeText shown = totals != all.end() ? TimeTexts{totals->second}.*text : TimeText{};
      return !shown.error.empty() || shown.time.starts_with('<') ? Json(shown.joined()) : Json{};
    };
  };
  if (run.has_calls) add("Calls", false, run.has_times ? "plain" : "share", &KnownFigures::calls);
  if (run.has_times) {
    add_time("Total", "share", &KnownFigures::total_ns, &TimeTexts::total);
    add_time("Self", "share", &KnownFigures::self_ns, &TimeTexts::self);
    if (run.has_calls) add_time("Mean", "plain", &KnownFigures::mean_ns, &TimeTexts::mean);
    if (run.has_max) add_time("Max", "plain", &KnownFigures::max_ns, &TimeTexts::max);
  }
  Json json = data.json(columns, run.has_times ? "Self" : "Calls", [&](FunctionId id) {
    if (profile.functions[id].is_lower_bound)
      return std::string{"Its probes were removed during the run, so these are lower bounds"};
    const auto totals = all.find(id);
    if (!run.has_times || totals == all.end() || totals->second.untimed_calls == 0) return std::string{};
    const std::string& reason = profile.functions[id].untimed_reason;
    return fmt::format("{} not timed{}{}", counted(totals->second.untimed_calls, "call"),
                       reason.empty() ? "" : ": ", reason);
  });
  uint64_t calls = 0;
  for (const auto& [id, totals] : all) calls += totals.calls;
  if (run.has_times && calls > 0)
    json["footnote"] = trimmed(sampling_remark(profile) + " " + cost_remark(run, calls));
  json["event"] = "";
  json["kind"] = "calls";
  return json;
}

Json comparison_json(const Comparison& comparison) {
  ProfileData data{comparison.flame, 1};
  std::vector<Column> columns;
  const auto add = [&](std::string_view what, bool is_time, auto figures) {
    for (const size_t side : {kOld, kNew}) {
      columns.push_back({fmt::format("{} {}", side == kOld ? "Old" : "New", what), is_time, "plain",
                         [=](FunctionId id) { return figures(id)[side]; }});
    }
    columns.push_back({fmt::format("Δ {}", what), is_time, "change",
                       [=](FunctionId id) { return change_of(figures(id)); }});
  };
  add("self", comparison.measure.is_time, [&](FunctionId id) { return data.function(id).self; });
  add("total", comparison.measure.is_time, [&](FunctionId id) { return data.function(id).total; });
  const std::vector<Figures>& calls = comparison.calls;
  if (!calls.empty()) {
    for (FunctionId id = 0; id < calls.size(); ++id) {
      if (calls[id] != Figures{}) data.keep(id);
    }
    columns.push_back({"Δ calls", false, "change",
                       [&](FunctionId id) { return id < calls.size() ? change_of(calls[id]) : 0; }});
  }
  Json json = data.json(columns, "Δ self");
  json["event"] = printable(comparison.measure.name);
  json["kind"] = "comparison";
  return json;
}

Json chart_json(const TimeChart& chart) {
  Json series = Json::array();
  // NaN is written as null.
  for (const TimeChart::Series& one : chart.series)
    series.push_back({{"name", printable(one.name)}, {"unit", printable(one.unit)}, {"values", one.values}});
  return {{"ends", chart.ends}, {"series", series}};
}

std::string date_text(int64_t unix_ns) {
  const std::time_t seconds = unix_ns / 1'000'000'000;
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%F %T UTC", ::gmtime_r(&seconds, &parts))};
}

Json run_json(const RunFacts& run, std::string_view label) {
  Json facts = Json::array();
  const auto add = [&](const char* name, const std::string& text) {
    if (!text.empty()) facts.push_back({{"name", name}, {"text", printable(text)}});
  };
  add("Host", run.host);
  add("Kernel", run.kernel);
  if (run.start_unix_ns > 0) add("Started", date_text(run.start_unix_ns));
  if (run.elapsed_ns > 0) add("Elapsed", duration_text(static_cast<double>(run.elapsed_ns)));
  Json skipped = Json::array();
  for (const SkippedFunction& function : run.skipped)
    skipped.push_back(printable(fmt::format("{} ({}): {}", function.name, function.object, function.reason)));
  Json warnings = Json::array();
  for (const Remark& caveat : caveats(run.losses, run.notes)) warnings.push_back(caveat.text);
  return {{"label", printable(label.empty() && run.command.empty() ? run.file : label)},
          {"command", printable(shell_words(run.command))},
          {"facts", facts},
          {"warnings", warnings},
          {"skipped", skipped}};
}

}  // namespace

std::string page_data(const PageContent& content) {
  Json profiles = Json::array();
  for (const Profile& profile : content.profiles) {
    if (profile.functions.empty()) continue;
    const ProfileData data{flame_of(profile), content.profiles.size()};
    profiles.push_back(profile.run.stacks ? stacks_json(profile, data) : calls_json(profile, data));
  }
  return text_of({{"runs", Json::array({run_json(content.run, "")})},
                  {"profiles", std::move(profiles)},
                  {"chart", content.chart != nullptr ? chart_json(*content.chart) : Json{}}});
}

std::string page_data(const Comparison& comparison) {
  Json runs = Json::array();
  for (const size_t side : {kOld, kNew}) {
    const auto& [file, run] = comparison.sides[side];
    runs.push_back(run_json(run, fmt::format("{}: {}", side == kOld ? "Old" : "New", file)));
  }
  Json profile = comparison_json(comparison);
  for (const std::string& note : comparison.notes) profile["notes"].push_back("Note: " + printable(note));
  return text_of({{"runs", runs}, {"profiles", Json::array({std::move(profile)})}, {"chart", nullptr}});
}

}  // namespace sonde
