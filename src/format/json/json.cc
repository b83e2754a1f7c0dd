#include "format/json/json.h"

#include "format/json/values.h"
#include "model/profile/known_figures.h"

namespace sonde {
namespace {

template <typename Value>
Json figure(bool known, Value value) {
  return known ? Json(value) : Json();
}

Json skipped_json(const SkippedFunction& skipped) {
  return {{"name", skipped.name}, {"object", skipped.object}, {"reason", skipped.reason}};
}

Json sampling_json(const std::optional<SamplingFacts>& sampling) {
  if (!sampling) return {};
  return {{"sampler", sampling->sampler}, {"samples", sampling->samples}, {"period_ns", sampling->period_ns}};
}

void add_histogram(Json& row, const FunctionTotals& totals) {
  const bool is_empty = totals.durations.empty();
  row["median_ns"] = is_empty ? Json() : Json(totals.percentile_ns(50));
  row["p99_ns"] = is_empty ? Json() : Json(totals.percentile_ns(99));
  row["histogram"] = Json::array();
  const std::vector<uint64_t> calls = totals.durations.by_power_of_two();
  for (size_t i = 0; i < calls.size(); ++i) {
    if (calls[i] == 0) continue;
    row["histogram"].push_back(
        {{"from_ns", power_of_two_start(i)}, {"to_ns", power_of_two_start(i + 1)}, {"calls", calls[i]}});
  }
}

Json facts_json(const RunFacts& run) {
  return {{"losses", losses_json(run.losses)},
          {"notes", run.notes},
          {"command", run.command},
          {"host", run.host},
          {"kernel", run.kernel},
          {"start_unix_ns", run.start_unix_ns},
          {"elapsed_ns", run.elapsed_ns},
          {"hooked_functions", run.hooked_functions},
          {"calibrated", run.calibrated},
          {"hook_cost_ns", run.hook_cost_ns},
          {"held_ns", run.held_ns},
          {"sampling", sampling_json(run.sampling)}};
}

void write_functions(Sink& out, const Profile& profile, const std::map<FunctionId, FunctionTotals>& all,
                     const Presentation& presentation) {
  const RunFacts& run = profile.run;
  ArrayWriter array{out, "functions"};
  for (const auto& [function, totals] : presented_rows(profile, all, presentation)) {
    const KnownFigures known{run, totals};
    Json row{{"name", function->name},
             {"object", function->object},
             {"calls", or_null(known.calls)},
             {"total_ns", or_null(known.total_ns)},
             {"self_ns", or_null(known.self_ns)},
             {"mean_ns", or_null(known.mean_ns)},
             {"max_ns", or_null(known.max_ns)},
             {"untimed_calls", or_null(known.untimed_calls)},
             {"sampled_calls", or_null(known.sampled_calls)},
             {"total_error_ns", or_null(known.total_error_ns)},
             {"self_error_ns", or_null(known.self_error_ns)},
             {"lower_bound", function->is_lower_bound},
             {"symbol", function->symbol},
             {"path", function->path},
             {"address", function->address}};
    if (run.has_histograms) add_histogram(row, totals);
    if (!function->untimed_reason.empty()) row["untimed_reason"] = function->untimed_reason;
    array.next().write(text_of(row));
  }
}

void write_tree(Sink& out, const Profile& profile, const CallTree& tree) {
  const std::vector<int64_t> totals = tree.inclusive_ns();
  ArrayWriter array{out, "tree"};
  for (NodeId id = 1; id < tree.size() && !out.failed(); ++id) {
    const CallTree::Node& node = tree[id];
    const Function& function = profile.functions[node.function];
    array.next().write(
        text_of({{"id", id},
                 {"parent", figure(node.parent != CallTree::kRoot, node.parent)},
                 {"name", function.name},
                 {"object", function.object},
                 {"calls", figure(has_calls(profile.run, node), node.calls)},
                 {"total_ns", figure(profile.run.has_times, totals[id])},
                 {"self_ns", figure(profile.run.has_times, node.self_ns)},
                 {"total_error_ns", figure(profile.run.has_times, std::llround(node.total_error_ns))},
                 {"self_error_ns", figure(profile.run.has_times, std::llround(node.self_error_ns))}}));
  }
}

void write_threads(Sink& out, const Profile& profile, const Presentation& presentation) {
  ArrayWriter array{out, "threads"};
  for (const ThreadProfile& thread : profile.threads) {
    array.next().print(R"({{"pid": {}, "tid": {}, "name": {}, )", thread.pid, thread.tid,
                       text_of(thread.name));
    write_functions(out, profile, thread.totals, presentation);
    if (presentation.tree) {
      out.write(", ");
      write_tree(out, profile, thread.tree);
    }
    out.write("}");
  }
}

}  // namespace

void write_json(Sink& out, const Profile& profile, const Presentation& presentation) {
  out.write("{\n");
  write_functions(out, profile, combined_totals(profile), presentation);
  if (profile.run.per_thread || presentation.tree) {
    out.write(",\n");
    if (profile.run.per_thread) {
      write_threads(out, profile, presentation);
    } else {
      write_tree(out, profile, profile.threads.front().tree);
    }
  }
  out.write(",\n");
  {
    ArrayWriter array{out, "skipped"};
    for (const SkippedFunction& skipped : profile.run.skipped)
      array.next().write(text_of(skipped_json(skipped)));
  }
  const Json facts = facts_json(profile.run);
  for (const auto& [key, value] : facts.items()) out.print(",\n\"{}\": {}", key, text_of(value));
  out.write("\n}\n");
}

std::string run_facts_to_json(const RunFacts& run) {
  Json facts = facts_json(run);
  facts["has_paths"] = run.has_paths;
  if (run.stacks)
    facts["stacks"] = {
        {"event", run.stacks->event}, {"weight", run.stacks->weight}, {"samples", run.stacks->are_samples}};
  facts["skipped"] = Json::array();
  for (const SkippedFunction& skipped : run.skipped) facts["skipped"].push_back(skipped_json(skipped));
  return text_of(facts);
}

Result<RunFacts> run_facts_from_json(std::string_view text) try {
  constexpr int kDeepest = 16;
  const Json facts =
      Json::parse(text, [](int depth, Json::parse_event_t, Json&) { return depth <= kDeepest; });
  RunFacts run;
  facts.at("notes").get_to(run.notes);
  facts.at("command").get_to(run.command);
  run.host = facts.value("host", "");
  run.kernel = facts.value("kernel", "");
  facts.at("start_unix_ns").get_to(run.start_unix_ns);
  facts.at("elapsed_ns").get_to(run.elapsed_ns);
  facts.at("hooked_functions").get_to(run.hooked_functions);
  facts.at("calibrated").get_to(run.calibrated);
  facts.at("hook_cost_ns").get_to(run.hook_cost_ns);
  run.held_ns = facts.value("held_ns", int64_t{0});
  if (const Json sampling = facts.value("sampling", Json()); !sampling.is_null()) {
    SamplingFacts& given = run.sampling.emplace();
    sampling.at("sampler").get_to(given.sampler);
    sampling.at("samples").get_to(given.samples);
    sampling.at("period_ns").get_to(given.period_ns);
  }
  facts.at("has_paths").get_to(run.has_paths);
  if (const auto stacks = facts.find("stacks"); stacks != facts.end()) {
    StackFacts& given = run.stacks.emplace();
    stacks->at("event").get_to(given.event);
    stacks->at("weight").get_to(given.weight);
    stacks->at("samples").get_to(given.are_samples);
  }
  for (const auto& [key, count] : facts.at("losses").items()) {
    if (const std::optional<Loss> loss = loss_from_key(key)) {
      run.losses.add(*loss, count);
    } else {
      run.notes.push_back(fmt::format("loss {}: {}", key, count.get<uint64_t>()));
    }
  }
  for (const Json& skipped : facts.at("skipped"))
    run.skipped.push_back({skipped.at("name"), skipped.at("object"), skipped.at("reason")});
  return run;
} catch (const Json::exception& fault) {
  return Error{fault.what()};
}

}  // namespace sonde
