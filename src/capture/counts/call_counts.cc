// Functions, system calls, markers and filtered events, counted by a CallRecorder.
#include <algorithm>

#include "base/text.h"
#include "capture/counts/count_source.h"
#include "probe/function_names.h"

namespace sonde {
namespace {

class CallCounts : public CountSource {
 public:
  CallCounts(const CountRequest& request, std::span<const size_t> probes,
             std::unique_ptr<CallRecorder> recorder)
      : request_(request), probes_(probes.begin(), probes.end()), recorder_(std::move(recorder)) {}

  Result<void> attach(pid_t command) override { return recorder_->attach(command); }
  Result<void> start(pid_t command) override { return recorder_->start(command); }
  bool has_survivors() const override { return recorder_->has_survivors(); }

  void stop() override {
    recorder_->stop();
    stopped_ = true;
  }

  void read(const CountTable& period, std::vector<std::vector<Count>>& by_probe) override {
    Result<Profile> profile = recorder_->profile();
    facts_ = profile ? profile->run : RunFacts{.notes = {profile.error().message}};
    std::map<Key, uint64_t> totals = profile ? totals_of(*profile) : std::map<Key, uint64_t>{};
    add_empty_rows(totals);
    const std::set<RowName> lower_bounds = profile ? lower_bounds_of(*profile) : std::set<RowName>{};
    const auto nanoseconds = static_cast<uint64_t>(period.seconds * 1e9);
    for (const auto& [key, calls] : totals) {
      const auto& [probe, name, cpu, thread] = key;
      uint64_t& before = reported_[key];
      Count& count =
          by_probe[probes_[probe]].emplace_back(Count{name, {}, counted_of(probe).cgroup, cpu, thread});
      count.add({calls - std::min(calls, before), nanoseconds, nanoseconds}, 1, false);
      before = std::max(before, calls);
      count.is_lower_bound = lower_bounds.contains({probe, name});
      if (is_pattern(counted_of(probe).probe)) count.wildcard = probes_[probe];
      // A count of zero means nothing if some code could not be probed.
      const bool is_blind =
          !recorder_->has_probed(probe) || facts_.losses.counts().contains(Loss::unhooked_objects);
      if (!profile || (stopped_ && calls == 0 && is_blind)) count.status = CountStatus::not_counted;
    }
    for (size_t i = 0; i < probes_.size() && request_.breakdown == Breakdown::by_thread; ++i)
      std::ranges::stable_sort(by_probe[probes_[i]], std::greater{}, &Count::value);
  }

  void report(CountCaveats& caveats, std::vector<std::string>& errors) override {
    constexpr size_t kMostListed = 5;
    CountCaveats own{{}, facts_.notes};
    for (const auto& [loss, count] : facts_.losses.counts()) {
      if (loss != Loss::folded_deep_calls && loss != Loss::folded_new_paths) own.losses.add(loss, count);
    }
    for (const SkippedFunction& skipped :
         std::span{facts_.skipped}.first(std::min(facts_.skipped.size(), kMostListed)))
      own.notes.push_back(
          fmt::format("{} ({}) is not counted: {}", skipped.name, skipped.object, skipped.reason));
    if (facts_.skipped.size() > kMostListed) {
      own.notes.push_back(fmt::format(
          "{} not counted either; `sonde profile --calls-only --limit 0` lists them",
          counted(facts_.skipped.size() - kMostListed, "more function is", "more functions are")));
    }
    if (recorder_->uses_hooks() && probes_.size() < request_.probes.size())
      own.notes.emplace_back(
          "the other counts include the work of hooking functions; count them in a run of their own to leave "
          "it out");
    caveats.add(own);
    for (std::string& miss : recorder_->errors()) errors.push_back(std::move(miss));
  }

 private:
  // The probe, the row's name, the CPU and the thread.
  using Key = std::tuple<uint32_t, std::string, std::optional<int>, std::string>;

  // The probe and the row's name.
  using RowName = std::pair<uint32_t, std::string>;

  const CountedProbe& counted_of(uint32_t probe) const { return request_.probes[probes_[probe]]; }

  std::string row_name(const Probe& probe, const Function& function) const {
    if (!is_pattern(probe)) return probe.text;
    const std::string name = function.spelling.empty()
                                 ? fmt::format("user:{}:{}", short_name(function.object), function.name)
                                 : function.spelling;
    return probe.on_return ? name + "%return" : name;
  }

  std::map<Key, uint64_t> totals_of(const Profile& profile) {
    std::map<Key, uint64_t> totals;
    for (const ThreadProfile& thread : profile.threads) {
      // A thread keeps the name that it was first shown with.
      const std::string label =
          request_.breakdown != Breakdown::by_thread
              ? ""
              : labels_.try_emplace(thread.tid, fmt::format("{}-{}", thread.name, thread.tid)).first->second;
      for (const auto& [id, figures] : thread.totals) {
        const Function& function = profile.functions[id];
        for (size_t i = 0; i < function.probes.size(); ++i) {
          uint64_t calls = figures.calls;
          if (!figures.matches.empty()) calls = i < figures.matches.size() ? figures.matches[i] : 0;
          if (calls != 0)
            totals[{function.probes[i], row_name(counted_of(function.probes[i]).probe, function), thread.cpu,
                    label}] += calls;
        }
      }
    }
    return totals;
  }

  // A wildcard's own row, which is shown if no call has passed its filter, is a lower bound too.
  std::set<RowName> lower_bounds_of(const Profile& profile) const {
    std::set<RowName> rows;
    for (const Function& function : profile.functions) {
      if (!function.is_lower_bound) continue;
      for (const uint32_t probe : function.probes) {
        rows.emplace(probe, row_name(counted_of(probe).probe, function));
        rows.emplace(probe, counted_of(probe).probe.text);
      }
    }
    return rows;
  }

  void add_empty_rows(std::map<Key, uint64_t>& totals) const {
    for (uint32_t probe = 0; probe < probes_.size(); ++probe) {
      const std::string& text = counted_of(probe).probe.text;
      for (size_t i = 0; i < request_.scope.cpus.size() && request_.breakdown == Breakdown::by_cpu; ++i)
        totals[{probe, text, request_.scope.cpus[i], {}}];
      const auto first = totals.lower_bound({probe, {}, {}, {}});
      if (first == totals.end() || std::get<0>(first->first) != probe) totals[{probe, text, {}, {}}];
    }
  }

  const CountRequest& request_;
  std::vector<size_t> probes_;  // The request's index for each of the recorder's probes.
  std::unique_ptr<CallRecorder> recorder_;
  bool stopped_ = false;
  RunFacts facts_;
  std::map<Key, uint64_t> reported_;
  std::map<int32_t, std::string> labels_;
};

}  // namespace

Result<std::unique_ptr<CountSource>> call_counts(const CountRequest& request, std::span<const size_t> probes,
                                                 RunningKernel& kernel, LiveRun& run) {
  CallRequest calls{.scope = request.scope,
                    .engine = request.engine,
                    .counts_apart = true,
                    .per_thread = request.breakdown == Breakdown::by_thread,
                    .per_cpu = request.breakdown == Breakdown::by_cpu};
  for (const size_t index : probes) {
    const CountedProbe& counted = request.probes[index];
    if (counted.probe.group >= 0)
      return error("{} cannot be in a group, which shares hardware counters; it is always counted in full",
                   counted.probe.text);
    calls.scope.cgroup = counted.cgroup;
    calls.include.push_back(counted.probe);
    ir::Predicate& predicate = calls.predicates.emplace_back(ir::Predicate{{}, counted.probe.on_return});
    if (!counted.filter.empty()) predicate.filter = TRY(ir::parse_filter(counted.filter));
  }
  return std::unique_ptr<CountSource>{std::make_unique<CallCounts>(
      request, probes, TRY(CallRecorder::create(std::move(calls), kernel, run)))};
}

}  // namespace sonde
