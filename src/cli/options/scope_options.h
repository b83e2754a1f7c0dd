// The options that say whose events a command takes, and by which means.
#pragma once

#include "capture/calls/call_recorder.h"
#include "cli/options/options.h"

namespace sonde {

// --user, for every command that launches one.
class UserOption {
 public:
  void add_to(Options& options, const char* names = "--user");

  // Gives the launch its command, and the user to run it as.
  Result<void> set_command(Launch& launch, const std::vector<std::string>& command) const;

 private:
  std::optional<std::string> name_;
};

class EngineOption {
 public:
  void add_to(Options& options);
  EngineChoice choice() const;

 private:
  std::optional<std::string> name_;
};

class ScopeOptions {
 public:
  // strace has other meanings for -C and -t, and perf for -u.
  enum class Letters { perf, strace };
  void add_options(Options& options, Letters letters = Letters::perf);

  bool is_given() const {
    return all_cpus_ || name_ || !cpus_.empty() || !processes_.empty() || !threads_.empty();
  }
  bool names_cpus() const { return !cpus_.empty(); }
  EngineChoice engine() const { return engine_.choice(); }

  // Without a command or any option, or if `needs_cpus`, the scope is the whole system.
  Result<Scope> scope(bool has_command, bool needs_cpus) const;

  Result<void> set_command(Launch& launch, const std::vector<std::string>& command) const {
    return user_.set_command(launch, command);
  }

  // Describes the scope as perf stat does: "process id '12'". The text is empty for a command.
  std::string description(const Scope& scope) const;

 private:
  UserOption user_;
  bool all_cpus_ = false;
  bool descendants_ = false;
  std::optional<std::string> name_;
  EngineOption engine_;
  std::vector<std::string> cpus_;
  std::vector<std::string> processes_;
  std::vector<std::string> threads_;
};

// --descendants, for every command that follows a process and its children.
void add_descendants_option(Options& options, bool& is_given);
// Says at once if the scope's processes have children that it leaves out, since those may do all the work.
void tell_of_present_children(const Scope& scope);

// Joins one more --filter to those that a probe has.
Result<void> add_filter(std::string& filters, const std::string& another);

// A --filter applies to the -e before it, and several of them must all pass.
struct FilteredEvents {
  struct Event {
    std::string probes;  // The list that one -e was given.
    std::string filter;
  };
  std::string leading_filter;  // It was given before any -e.
  std::vector<Event> events;
};
// Options other than -e and --filter are passed over.
Result<FilteredEvents> bind_filters(std::span<const Options::Given> given);

}  // namespace sonde
