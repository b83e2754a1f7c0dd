// Chooses a log's events by their names and fields: -e and --filter, and trace-cmd's -F and -v.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "ir/filter/recorded_filter.h"
#include "probe/syntax.h"

namespace sonde {

// A rule matches an event that one of its probes or patterns names, and that passes its filter.
struct EventRule {
  std::string text;  // The rule as the user wrote it.
  std::vector<Probe> probes;
  std::vector<ir::Regex> patterns;  // Each is tried on the system, the name and "system/name".
  std::optional<ir::RecordedFilter> filter;
  bool excludes = false;
};

// The last rule that matches an event decides. An event that none matches is taken only if the first rule
// excludes, or there are no rules.
class EventRules {
 public:
  // Fails if a rule names a probe that cannot be in a kernel's trace.
  static Result<EventRules> of(std::vector<EventRule> rules);

  bool empty() const { return rules_.empty(); }

  // Events must be given in order, because a stack is taken with the event before it on its CPU.
  bool takes(const LoggedEvent& event) { return rules_.empty() || takes_by_rules(event); }
  // Whether the latest event was taken for the name of its function, rather than for its own.
  bool took_function() const { return took_function_; }
  // Call this after the last event. It fails if a rule named no event, or a filter could not be applied.
  Result<void> check() const;

 private:
  enum class Match { never, always, by_function };

  static Match match(const EventRule& rule, const LoggedEvent& event);
  bool takes_by_rules(const LoggedEvent& event);
  bool apply_rules(const LoggedEvent& event);

  std::vector<EventRule> rules_;
  std::vector<uint8_t> has_matched_;  // For each rule, whether it has named an event.
  absl::flat_hash_map<uint32_t, std::vector<Match>> matches_;  // For each kind of event, each rule's match.
  std::vector<std::string> names_;                             // The names of the kinds seen so far.
  bool took_function_ = false;
  absl::flat_hash_map<int32_t, bool> took_latest_;  // For each CPU, whether its latest event was taken.
};

}  // namespace sonde
