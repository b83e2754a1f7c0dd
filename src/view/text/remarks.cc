#include "view/text/remarks.h"

#include "base/text.h"

namespace sonde {
namespace {

void add_skipped(std::vector<Remark>& lines, const RunFacts& run, bool brief) {
  constexpr size_t kFew = 3;
  constexpr size_t kMany = 100;
  if (run.skipped.empty()) return;
  const bool listed = !brief || run.skipped.size() <= kFew;
  lines.push_back(
      {Style::faint, fmt::format("{} of {} skipped, as unsafe to probe{}", grouped(run.skipped.size()),
                                 counted(run.skipped.size() + run.hooked_functions, "function"),
                                 listed ? ":" : "; --limit 0 lists them.")});
  for (size_t i = 0; listed && i < run.skipped.size(); ++i) {
    const SkippedFunction& skipped = run.skipped[i];
    size_t alike = 1;
    while (i + alike < run.skipped.size() && run.skipped[i + alike].object == skipped.object &&
           run.skipped[i + alike].reason == skipped.reason)
      ++alike;
    // A whole object that cannot be hooked gets one line; JSON has every name.
    if (alike < kMany) alike = 1;
    const std::string name = alike == 1 ? skipped.name : counted(alike, "function");
    i += alike - 1;
    lines.push_back(
        {Style::faint, printable(fmt::format("  {} ({}): {}", name, skipped.object, skipped.reason))});
  }
}

std::string_view sampler_text(std::string_view sampler) {
  if (sampler == "perf") return "perf events";
  return sampler == "perf-user" ? "perf events, in user mode only" : sampler;
}

void add_waits_for_children(std::vector<Remark>& lines, const Profile& profile) {
  int64_t waited = 0;
  for (const ThreadProfile& thread : profile.threads) {
    for (NodeId id = 1; id < thread.tree.size(); ++id) {
      if (profile.functions[thread.tree[id].function].name == kChildrenName)
        waited += thread.tree[id].self_ns;
    }
  }
  if (waited == 0) return;
  lines.push_back(
      {Style::faint, fmt::format("Waiting for child processes, {}, is in totals and not in self times.",
                                 duration_text(static_cast<double>(waited)))});
}

}  // namespace

std::string sampling_remark(const Profile& profile) {
  const std::optional<SamplingFacts>& sampling = profile.run.sampling;
  if (!sampling || sampling->samples == 0) return {};
  return printable(
      fmt::format("~ is from {} ({}, every {}); +/- is its 95% range. < is a bound, for lack of samples.",
                  counted(sampling->samples, "sample"), sampler_text(sampling->sampler),
                  duration_text(static_cast<double>(sampling->period_ns))));
}

std::string cost_remark(const RunFacts& run, uint64_t calls) {
  if (!run.calibrated) return "Times include the probes' own cost.";
  const auto cost = static_cast<double>(run.hook_cost_ns);
  const std::string each =
      calls >= 100'000 ? fmt::format(", {} a call", duration_text(cost / static_cast<double>(calls))) : "";
  return fmt::format("Times leave out the hooks' own cost: {}{}. --no-calibrate keeps it in.",
                     duration_text(cost), each);
}

std::vector<Remark> caveats(const Losses& losses, const std::vector<std::string>& notes) {
  std::vector<Remark> lines;
  for (const auto& [loss, count] : losses.counts())
    lines.push_back({Style::warning, "Warning: " + describe_loss(loss, count)});
  for (const std::string& note : notes) lines.push_back({Style::warning, "Note: " + printable(note)});
  return lines;
}

std::vector<Remark> remarks(const Profile& profile, bool brief) {
  std::vector<Remark> lines;
  std::vector<Remark> untimed;
  uint64_t calls = 0;
  for (const auto& [id, totals] : combined_totals(profile)) {
    const Function& function = profile.functions[id];
    calls += totals.calls;
    if (function.untimed_reason.empty() || totals.timed()) continue;
    untimed.push_back({Style::faint, printable(fmt::format("  {} ({}): {}", function.name, function.object,
                                                           function.untimed_reason))});
  }
  if (std::string sampling = sampling_remark(profile); !sampling.empty())
    lines.push_back({Style::faint, std::move(sampling)});
  add_waits_for_children(lines, profile);
  if (profile.run.has_times && profile.run.has_calls && calls > 0)
    lines.push_back({Style::faint, cost_remark(profile.run, calls)});
  if (!brief && !untimed.empty()) {
    lines.push_back(
        {Style::faint, fmt::format("{} counted but not timed:", counted(untimed.size(), "function"))});
    lines.insert(lines.end(), untimed.begin(), untimed.end());
  }
  add_skipped(lines, profile.run, brief);
  for (Remark& caveat : caveats(profile.run.losses, profile.run.notes)) lines.push_back(std::move(caveat));
  return lines;
}

}  // namespace sonde
