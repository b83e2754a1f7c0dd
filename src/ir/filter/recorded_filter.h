// A filter over events that have been recorded.
//
// The filter is compiled as a live one is, so the two cannot differ in meaning. Each kind of event gets a
// signature made from its fields, and the interpreter runs the handler with those fields as its only memory.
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
  // Parses trace-cmd's dialect: =~ and !~ take regular expressions, and comparing a missing field is false.
  static Result<RecordedFilter> of_trace_cmd(std::string text);

  // An event for which the filter does not compile does not pass.
  bool passes(const LoggedEvent& event);
  // Fails if the filter compiled for none of the events so far, or compares a field that none of them had.
  Result<void> check() const;

 private:
  // A match against a regular expression. It is evaluated first, and the handler sees it as one more field.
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
  std::map<std::string, bool, std::less<>> names_;  // The filter's names; true if compared with a string.
  // The compiled filters, by the kind of event and its fields' types, which in saved text vary by line.
  absl::flat_hash_map<std::string, std::optional<Program>> handlers_;
  std::optional<Error> first_error_;
  bool has_compiled_ = false;
  EventFields fields_;
  std::vector<int64_t> frame_;
};

}  // namespace sonde::ir
