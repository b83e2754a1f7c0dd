// Which of a log's events a report takes: -e and --filter, and trace-cmd's -F and -v.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "cli/options/options.h"
#include "ir/filter/recorded_filter.h"
#include "probe/syntax.h"

namespace sonde {

class LogSelection {
 public:
  // The options are --event, --filter, -F and -v.
  static Result<LogSelection> parse(const std::vector<Options::Given>& given);

  bool has_rules() const { return !rules_.empty(); }

  // A stack goes with the event before it.
  bool takes(const LoggedEvent& event);
  // Whether the latest was taken for its function's name.
  bool took_function() const { return took_function_; }
  // After the last event: fails if a name matched none.
  Result<void> check() const;

 private:
  struct Rule {
    std::string text;
    std::vector<Probe> probes;
    std::vector<ir::Regex> patterns;  // Of "system/name" or of either.
    std::optional<ir::RecordedFilter> filter;
    bool excludes = false;
    bool has_matched = false;
  };
  enum class Match { never, always, by_function };

  static Match match(const Rule& rule, const LoggedEvent& event);
  bool judge(const LoggedEvent& event);

  std::vector<Rule> rules_;
  absl::flat_hash_map<uint32_t, std::vector<Match>> matches_;  // By kind of event, and rule.
  std::vector<std::string> names_;
  bool took_function_ = false;
  absl::flat_hash_map<int32_t, bool> took_latest_;  // By CPU.
};

}  // namespace sonde
