#include "model/profile/comparison.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "base/text.h"
#include "model/stacks/stacks.h"

namespace sonde {
namespace {

using Figures = Flame::Figures;

bool has_unit(const RunFacts& run) { return measures_of(run).front().name != kUnknownMeasure; }

// The event's name without aliases, or the modifiers (as in cycles:ppp) that recorders add by themselves.
std::string_view bare_event(std::string_view event) {
  const size_t colon = event.rfind(':');
  if (colon != std::string_view::npos && event.find_first_not_of("ukhpPGHISDWe", colon + 1) == event.npos)
    event = event.substr(0, colon);
  if (event == "task-clock") return "cpu-clock";
  return event == "cpu-cycles" ? "cycles" : event;
}

// A description of each measure. Two profiles share a description only if their figures can be subtracted.
std::vector<std::string> quantities_of(const RunFacts& run) {
  std::vector<std::string> quantities;
  if (run.stacks && run.stacks->are_samples)
    return {fmt::format("{} samples", bare_event(event_on_any_core(run.stacks->event)))};
  for (const Measure& measure : measures_of(run))
    quantities.push_back(run.stacks ? fmt::format("{} of {}", measure.name, run.stacks->event)
                                    : measure.name);
  return quantities;
}

struct Pairing {
  std::array<const Profile*, 2> profiles;
  std::array<size_t, 2> measures;
};

Result<Pairing> pair_up(const ProfileFile& old_file, const ProfileFile& new_file) {
  for (const Profile& now : new_file.profiles) {
    for (const Profile& then : old_file.profiles) {
      if (!has_unit(now.run) || !has_unit(then.run)) return Pairing{{&now, &then}, {0, 0}};
      const std::vector<std::string> ours = quantities_of(now.run);
      const std::vector<std::string> theirs = quantities_of(then.run);
      const auto shared = std::ranges::find_first_of(ours, theirs);
      if (shared == ours.end()) continue;
      return Pairing{{&now, &then},
                     {static_cast<size_t>(shared - ours.begin()),
                      static_cast<size_t>(std::ranges::find(theirs, *shared) - theirs.begin())}};
    }
  }
  const auto described = [](const ProfileFile& file) {
    std::vector<std::string> all;
    for (const Profile& profile : file.profiles)
      std::ranges::move(quantities_of(profile.run), std::back_inserter(all));
    return printable(fmt::format("{} has {}", file.name, absl::StrJoin(all, " and ")));
  };
  return error("{}, and {}; record both in the same way to compare them", described(old_file),
               described(new_file));
}

// The frame of the command, if all of a profile's samples belong to one command; otherwise null.
Flame::Entry* only_command(Flame& flame, const RunFacts& run) {
  Flame::Entry* command = nullptr;
  for (NodeId id = 1; id < flame.tree.size(); ++id) {
    if (flame.tree[id].parent != CallTree::kRoot) continue;
    if (command != nullptr) return nullptr;
    command = &flame.functions[flame.tree[id].function];
  }
  return run.stacks && command != nullptr && command->kind == Flame::Kind::label ? command : nullptr;
}

class Merger {
 public:
  Merger(Comparison& comparison, bool with_paths, bool with_calls)
      : result_(comparison), with_paths_(with_paths), with_calls_(with_calls) {}

  void add(size_t side, const Flame& from, size_t measure, bool has_exact_totals) {
    const double scale = side == kOld ? result_.scale : 1;
    const auto placed = [&](const Figures& figures) {
      Figures one{};
      one[side] = scale == 1
                      ? figures[measure]
                      : static_cast<uint64_t>(std::round(static_cast<double>(figures[measure]) * scale));
      return one;
    };
    std::vector<FunctionId> ids;
    for (const Flame::Entry& function : from.functions) ids.push_back(id_of(function, side));
    Flame by_name;
    by_name.functions.resize(result_.flame.functions.size());
    std::vector<NodeId> places(from.tree.size(), CallTree::kRoot);
    std::vector<NodeId> own_places = places;
    for (NodeId id = 1; id < from.tree.size(); ++id) {
      const CallTree::Node& node = from.tree[id];
      if (with_paths_)
        places[id] = result_.flame.add(places[node.parent], ids[node.function], placed(from.self[id]));
      if (!has_exact_totals)
        own_places[id] = by_name.add(own_places[node.parent], ids[node.function], from.self[id]);
    }
    // Functions of one name may call each other, as a wrapper calls what it wraps. Adding their totals would
    // count that time twice, so the totals are computed again from the merged tree.
    add_up_functions(by_name);
    for (size_t i = 0; has_exact_totals && i < ids.size(); ++i) {
      by_name.functions[ids[i]].self += from.functions[i].self;
      by_name.functions[ids[i]].total += from.functions[i].total;
    }
    if (with_calls_) result_.calls.resize(by_name.functions.size());
    for (FunctionId id = 0; id < by_name.functions.size(); ++id) {
      result_.flame.functions[id].self += placed(by_name.functions[id].self);
      result_.flame.functions[id].total += placed(by_name.functions[id].total);
      if (with_calls_) result_.calls[id][side] = by_name.functions[id].self[1];
    }
  }

 private:
  // Finds or adds the entry for a name. The entry takes its object from the first side that has the name, and
  // has "[several]" if that side has the name in several objects.
  FunctionId id_of(const Flame::Entry& function, size_t side) {
    std::vector<Flame::Entry>& functions = result_.flame.functions;
    const auto [place, is_new] = ids_.try_emplace(function.name, functions.size());
    if (is_new) {
      functions.push_back({function.name, function.object, function.kind});
      first_sides_.push_back(side);
    }
    Flame::Entry& known = functions[place->second];
    const bool is_own_side = first_sides_[place->second] == side;
    // A command often has the same name as a function, and must not replace that function's object.
    if (function.kind == Flame::Kind::label) return place->second;
    if (known.kind == Flame::Kind::label || (!is_own_side && known.object.empty())) {
      known.object = function.object;
      known.kind = function.kind;
    } else if (is_own_side && known.object != function.object) {
      known.object = "[several]";
    }
    return place->second;
  }

  Comparison& result_;
  bool with_paths_;
  bool with_calls_;
  absl::flat_hash_map<std::string, FunctionId> ids_;
  std::vector<size_t> first_sides_;  // For each function, the side that had it first.
};

}  // namespace

std::vector<std::string> Comparison::caveats() const {
  std::vector<std::string> lines;
  for (const size_t side : {kOld, kNew}) {
    const auto& [file, run] = sides[side];
    for (const auto& [loss, count] : run.losses.counts())
      lines.push_back(fmt::format("{}: {}", file, describe_loss(loss, count)));
    for (const std::string& note : run.notes) lines.push_back(fmt::format("{}: {}", file, note));
    if (measure.is_time && run.sampling && run.sampling->samples != 0)
      lines.push_back(
          fmt::format("{}: short functions' times are from {}, so a small change may be chance; its own "
                      "report gives each one's range",
                      file, counted(run.sampling->samples, "sample")));
    if (!run.skipped.empty())
      lines.push_back(
          fmt::format("{}: {} skipped, as unsafe to probe", file, counted(run.skipped.size(), "function")));
  }
  lines.insert(lines.end(), notes.begin(), notes.end());
  return lines;
}

Result<Comparison> compare(ProfileFile old_file, ProfileFile new_file, bool normalize) {
  for (ProfileFile* file : {&old_file, &new_file}) {
    if (file->profiles.empty()) return error("{} has no samples to compare", printable(file->name));
    for (Profile& profile : file->profiles) merge_threads(profile);
  }
  const Pairing pairing = TRY(pair_up(old_file, new_file));
  const RunFacts& now = pairing.profiles[kNew]->run;
  const RunFacts& then = pairing.profiles[kOld]->run;
  std::array flames{flame_of(*pairing.profiles[kNew]), flame_of(*pairing.profiles[kOld])};
  Comparison result{{{{new_file.name, now}, {old_file.name, then}}},
                    flames[kNew].measures[pairing.measures[kNew]]};
  result.flame.measures = {{"new", result.measure.is_time}, {"old", result.measure.is_time}};

  const bool share_unit = has_unit(now) == has_unit(then);
  if (const uint64_t sum = flames[kOld].whole()[pairing.measures[kOld]];
      (normalize || !share_unit) && sum != 0) {
    result.scale =
        static_cast<double>(flames[kNew].whole()[pairing.measures[kNew]]) / static_cast<double>(sum);
    result.notes.push_back(fmt::format("{}the old figures are scaled by {:.4g}, to the sum of the new",
                                       share_unit ? "" : "folded stacks have no unit, so ", result.scale));
  }
  if (pairing.measures[kNew] != 0 || pairing.measures[kOld] != 0)
    result.notes.push_back(fmt::format("this compares {}, which both files have", result.measure.name));
  if (old_file.profiles.size() > 1 || new_file.profiles.size() > 1)
    result.notes.push_back(fmt::format("this compares {}; --event picks another",
                                       (has_unit(now) ? now : then).stacks.value_or(StackFacts{}).event));
  if (share_unit && now.stacks && then.stacks && now.stacks->event != then.stacks->event)
    result.notes.push_back(
        fmt::format("the old event is {}, and the new one {}", then.stacks->event, now.stacks->event));
  Flame::Entry* old_command = only_command(flames[kOld], then);
  const Flame::Entry* new_command = only_command(flames[kNew], now);
  if (old_command != nullptr && new_command != nullptr) old_command->name = new_command->name;

  const auto times_calls = [](const RunFacts& run) { return !run.stacks && run.has_times && run.has_calls; };
  Merger merger{result, now.has_paths && then.has_paths, times_calls(now) && times_calls(then)};
  for (const size_t side : {kNew, kOld})
    merger.add(side, flames[side], pairing.measures[side], !result.sides[side].run.stacks);
  return result;
}

std::vector<FunctionId> changed_functions(const Comparison& comparison, SortKey key) {
  const std::vector<Flame::Entry>& functions = comparison.flame.functions;
  const auto calls_of = [&](FunctionId id) {
    return comparison.calls.empty() ? Figures{} : comparison.calls[id];
  };
  std::vector<FunctionId> ids(functions.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::erase_if(ids,
                [&](FunctionId id) { return functions[id].total == Figures{} && calls_of(id) == Figures{}; });
  std::ranges::sort(ids, {}, [&](FunctionId id) {
    const Flame::Entry& function = functions[id];
    const auto size = [](const Figures& figures) {
      return std::max(figures[kNew], figures[kOld]) - std::min(figures[kNew], figures[kOld]);
    };
    Figures first = key == SortKey::total ? function.total : function.self;
    if (key == SortKey::calls && !comparison.calls.empty()) first = calls_of(id);
    return std::tuple{~size(first), ~size(function.total), ~function.total[kNew],
                      std::string_view{function.name}};
  });
  return ids;
}

}  // namespace sonde
