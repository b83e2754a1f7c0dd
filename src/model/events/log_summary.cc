#include "model/events/log_summary.h"

namespace sonde {

void add_log_facts(RunFacts& run, const LogFacts& log) {
  run.host = log.host;
  run.kernel = log.kernel;
  run.losses.add(log.losses);
  run.notes.insert(run.notes.end(), log.notes.begin(), log.notes.end());
}

void LogSummary::add(const LoggedEvent& event) {
  auto& [name, count] = kinds_[event.kind];
  if (count++ == 0) name = event.full_name();
  span_.add(event);
  if (with_chart_ && event.step == LoggedEvent::Step::none) chart_.add(name, event.signed_time());
  LoggedEvent step = event;
  if (!log_.counts_nanoseconds) step.time.reset();
  nester_.take(step);
  if (event.step != LoggedEvent::Step::none || event.function.empty()) return;
  const CallStep call{event.tid, event.comm, event.function, "[kernel]", {}, 0, 0};
  untimed_.enter(call);
  untimed_.leave(call);
}

Profile LogSummary::take_profile() {
  nester_.finish();
  Profile profile = timed_.take();
  if (profile.functions.empty()) {
    profile = untimed_.take();
    profile.run.has_times = profile.run.has_max = profile.run.has_paths = false;
  }
  add_log_facts(profile.run, log_);
  return profile;
}

std::vector<std::pair<std::string, uint64_t>> LogSummary::counts() const {
  std::vector<std::pair<std::string, uint64_t>> all;
  all.reserve(kinds_.size());
  for (const auto& [kind, count] : kinds_) all.push_back(count);
  return all;
}

std::optional<uint64_t> LogSummary::length_ns() const {
  return log_.counts_nanoseconds && span_.last != 0 ? std::optional{span_.length()} : std::nullopt;
}

}  // namespace sonde
