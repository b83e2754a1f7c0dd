// A filter over events that have been recorded.
//
// It is compiled as a live filter is, so the two cannot differ in meaning. Each kind of event gets a
// signature made from its fields, and the interpreter runs the handler in a world whose only memory is those
// fields.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <regex.h>

#include <map>
#include <memory>
#include <set>

#include "ir/filter/filter_syntax.h"
#include "ir/program.h"
#include "model/events/event_log.h"

namespace sonde::ir {

// A POSIX extended expression that ignores case, as trace-cmd's do.
class Regex {
 public:
  static Result<Regex> compile(const std::string& pattern);
  bool matches(const std::string& text) const {
    return ::regexec(compiled_.get(), text.c_str(), 0, nullptr, 0) == 0;
  }

 private:
  std::shared_ptr<regex_t> compiled_;
};

class RecordedFilter {
 public:
  // Without `knows_tasks`, an event has only the number of its thread, and no name or process.
  explicit RecordedFilter(Filter filter, bool knows_tasks = true);
  // Here =~ and !~ take regular expressions, and a comparison of a field that the event lacks is false.
  static Result<RecordedFilter> of_trace_cmd(std::string text);

  // An event that the filter does not fit does not pass.
  bool passes(const LoggedEvent& event);
  // Fails if it has judged events, and fitted none, or compares a field that none had.
  Result<void> check() const;

 private:
  // A test by a regular expression, which the handler takes as one more field.
  struct Match {
    std::string name;
    std::string subject;
    Regex pattern;
    bool is_wanted;
  };

  Result<void> extract_matches(Expression& expression);
  void note_names(const Expression& expression);
  void add_other_fields(const LoggedEvent& event);
  Result<Program> compile(const LoggedEvent& event, size_t own_fields, size_t longest_text) const;

  Filter filter_;
  bool knows_tasks_;
  bool is_trace_cmds_ = false;
  std::vector<Match> matches_;
  std::set<std::string> tested_;                    // The fields that trace-cmd's filter compares.
  std::set<std::string> found_;                     // The names that some event has had.
  std::map<std::string, bool, std::less<>> names_;  // With whether each is compared with a string.
  // By the kind of event and the forms of its fields, which in saved text differ from line to line.
  absl::flat_hash_map<std::string, std::optional<Program>> handlers_;
  std::optional<Error> misfit_;
  bool has_fitted_ = false;
  EventFields fields_;
  std::vector<int64_t> frame_;
};

}  // namespace sonde::ir
