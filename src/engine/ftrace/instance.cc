#include "engine/ftrace/instance.h"

#include <absl/strings/str_join.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>

#include "base/text.h"
#include "base/text_buffer.h"
#include "kernel/cpus.h"
#include "target/process.h"

namespace sonde::ftrace {
namespace {

using Claim = Journal::Claim;

bool has_word(std::string_view text, std::string_view word) {
  return std::ranges::count(words_of(text), word) > 0;
}

std::string mask_of(const std::vector<int>& cpus) {
  std::vector<uint32_t> words(static_cast<size_t>(std::ranges::max(cpus)) / 32 + 1);
  for (const int cpu : cpus) words[words.size() - 1 - static_cast<size_t>(cpu) / 32] |= 1U << cpu % 32;
  return absl::StrJoin(words, ",",
                       [](std::string* out, uint32_t word) { *out += fmt::format("{:x}", word); });
}

Error in_use(std::string_view file, std::string_view value) {
  return error(
      "this kernel has what the run needs only at the top level of tracefs, and someone is using that: {} is "
      "'{}'",
      file, printable(value.substr(0, std::min<size_t>(value.find('\n'), 60))));
}

std::vector<pid_t> own_threads() {
  std::vector<pid_t> ids;
  for (const Thread& thread : threads_of(::getpid())) ids.push_back(thread.id);
  return ids;
}

// ftrace knows a thread only by its number in the first PID namespace.
Result<void> check_namespace() {
  if (in_initial_pid_namespace()) return {};
  return error(
      "ftrace cannot tell threads apart from within a PID namespace; run sonde outside the container");
}

}  // namespace

Result<std::unique_ptr<Instance>> Instance::create(const Tracefs& tracefs, Settings settings) {
  TRY(check_namespace());
  if (!has_word(TRY(tracefs.read("available_tracers")), settings.tracer))
    return error("this kernel has no {} tracer; it needs CONFIG_{}_TRACER", settings.tracer,
                 settings.tracer == kGraphTracer ? "FUNCTION_GRAPH" : "FUNCTION");
  if (const Result<Fd> list =
          settings.tracer != "nop" ? tracefs.open_file("available_filter_functions") : Fd{};
      !list)
    return Error{"this kernel refuses function tracing: " + list.error().message, list.error().os_code};
  std::unique_ptr<Instance> made{new Instance{tracefs, std::move(settings)}};
  const Settings& wanted = made->settings_;
  made->journal_ = TRY(Journal::open(tracefs));
  TRY(made->choose_buffer());
  TRY(made->set("tracing_on", "0"));
  made->switch_ = TRY(tracefs.open_file(made->path("tracing_on"), O_WRONLY));
  TRY(made->set_buffer());
  if (wanted.tracer == kGraphTracer) TRY(made->set_graph_limits());
  TRY(made->set_patterns(made->path("set_ftrace_filter"), wanted.only));
  TRY(made->set_patterns(made->path("set_ftrace_notrace"), wanted.never));
  // An instance begins with the top level's options.
  for (const char* option : {"record-cmd", "function-trace", "nostacktrace", "nouserstacktrace"}) {
    if (tracefs.has(made->path("options/") + (option[0] == 'n' ? option + 2 : option)))
      TRY(made->set_option(option));
  }
  TRY(made->set("options/event-fork", wanted.follows_children ? "1" : "0"));
  if (wanted.tracer != "nop") TRY(made->set("options/function-fork", wanted.follows_children ? "1" : "0"));
  for (const std::string& option : wanted.options) TRY(made->set_option(option));
  TRY(made->set_filters());
  return made;
}

Result<void> Instance::set_filters() {
  for (const auto& [tracepoint, filter] : settings_.events) {
    if (filter.empty() || set(event_file(tracepoint, "filter"), filter)) continue;
    // The file then shows the filter, a caret and the reason.
    TextBuffer why;
    why.put_printable_lines(value_of(path(event_file(tracepoint, "filter"))));
    return error("the kernel refuses the filter of {}:\n{}", tracepoint.text(), why.text());
  }
  return {};
}

// Yields a file's setting in the form that would have to be written to restore it.
std::string Instance::value_of(std::string_view file) const {
  const std::string text = read_setting(fmt::format("{}/{}", tracefs_.root(), file)).value_or("");
  const std::string_view name = base_name(file);
  if (text.starts_with("####") || text == "no pid") return "";
  if (name == "filter" && text == "none") return "0";
  if (name == "trace_clock") return text.substr(text.find('[') + 1, text.find(']') - text.find('[') - 1);
  // A buffer that was never used shows as "7 (expanded: 1408)", and cannot be made so again.
  if (name == "buffer_size_kb" && text.ends_with(')'))
    return text.substr(text.rfind(' ') + 1, text.size() - text.rfind(' ') - 2);
  return name == "enable" ? text.substr(0, 1) : text;
}

Result<void> Instance::set(std::string_view file, std::string_view value) {
  const std::string old = value_of(path(file));
  if (old == value) return {};
  if (folder_.empty()) TRY(journal_->remember(file, old));
  return write_setting(tracefs_, path(file), value);
}

Result<void> Instance::set_patterns(const std::string& file, const std::vector<std::string>& patterns) {
  if (patterns.empty()) return {};
  if (!file.starts_with("instances/")) TRY(journal_->remember(file, ""));
  const Fd list = TRY(tracefs_.open_file(file, O_WRONLY | O_TRUNC));
  for (const std::string& pattern : patterns) {
    // Anything else is a command, which would outlive the list.
    const bool is_plain =
        pattern.find(':') == std::string::npos || pattern.find(':') == pattern.find(":mod:");
    if (pattern.empty() || !is_plain || pattern.find_first_of("! \t\n") != std::string::npos)
      return error("'{}' is no pattern of functions; they are such as vfs_* and *:mod:ext4",
                   printable(pattern));
    if (!write_all(list.get(), pattern + "\n", file))
      return error("no function that ftrace can trace matches '{}'", printable(pattern));
  }
  return {};
}

Result<void> Instance::choose_buffer() {
  const std::string place = fmt::format("{}/{}", tracefs_.root(), journal_->instance());
  if (::mkdir(place.c_str(), 0700) != 0) return os_error(errno, "cannot make an instance in tracefs");
  folder_ = journal_->instance() + "/";
  // Before Linux 6.7, sizing an instance first would leave the top level's buffer at its 7 KB for good. This
  // has the kernel grow that, as any use of events does.
  TRY(write_setting(tracefs_, path("events/enable"), "0"));
  if (has_word(TRY(read("available_tracers")), settings_.tracer)) return {};
  // Before Linux 6.11 an instance cannot have function_graph.
  ::rmdir(place.c_str());
  folder_.clear();
  TRY(journal_->claim("its top-level buffer", Claim::sole));
  return check_top_is_idle();
}

Result<void> Instance::check_top_is_idle() const {
  if (const std::string tracer = value_of("current_tracer"); tracer != "nop")
    return in_use("current_tracer", tracer);
  for (const char* file : {"set_event", "set_ftrace_filter", "set_ftrace_notrace", "set_ftrace_pid",
                           "set_ftrace_notrace_pid", "set_event_pid", "set_event_notrace_pid"}) {
    if (const std::string value = value_of(file); !value.empty()) return in_use(file, value);
  }
  for (const int cpu : TRY(online_cpus())) {
    if (statistic(cpu, "entries") != 0)
      return error(
          "this kernel has function_graph only at the top level of tracefs, whose buffer holds events that "
          "nobody has read; save them, and empty it with: echo > {}/trace",
          tracefs_.root());
  }
  return {};
}

Result<void> Instance::check_no_other_tracer(std::string_view setting) const {
  std::vector<std::string> folders{""};
  for (const std::string& name : names_in_folder(tracefs_.root() + "/instances"))
    folders.push_back("instances/" + name + "/");
  for (const std::string& folder : folders) {
    if (folder != folder_ && value_of(folder + "current_tracer") == settings_.tracer)
      return error(
          "the kernel has {} only once, and someone else's {} tracer would feel a change: {}current_tracer",
          setting, settings_.tracer, printable(folder));
  }
  return {};
}

// These limits apply to every function_graph tracer on the machine.
Result<void> Instance::set_graph_limits() {
  const bool changes =
      !settings_.graph_roots.empty() || !settings_.graph_pruned.empty() || settings_.graph_depth;
  TRY(journal_->claim("the filter of function_graph", changes ? Claim::sole : Claim::shared));
  for (const char* file : {"set_graph_function", "set_graph_notrace", "max_graph_depth", "tracing_thresh"}) {
    if (const std::string value = value_of(file); !value.empty() && value != "0") return in_use(file, value);
  }
  if (changes) TRY(check_no_other_tracer("the filter of function_graph"));
  TRY(set_patterns("set_graph_function", settings_.graph_roots));
  TRY(set_patterns("set_graph_notrace", settings_.graph_pruned));
  if (!settings_.graph_depth) return {};
  TRY(journal_->remember("max_graph_depth", "0"));
  return write_setting(tracefs_, "max_graph_depth", std::to_string(*settings_.graph_depth));
}

Result<void> Instance::set_option(const std::string& given) {
  const std::vector<std::string> known =
      names_in_folder(fmt::format("{}/{}", tracefs_.root(), path("options")));
  const bool is_off = given.starts_with("no") && std::ranges::count(known, given) == 0;
  const std::string name = given.substr(is_off ? 2 : 0);
  if (std::ranges::count(known, name) == 0) {
    const bool is_of_values = name.ends_with("-args") || name.ends_with("-retval");
    return error(
        "this kernel has no option {}{}", printable(given),
        is_of_values
            ? "; BPF gets arguments and results on any: sonde graph FUNCTION --args -l FUNCTIONS, or "
              "sonde trace -e kernel:FUNCTION"
            : did_you_mean(near_matches(name, known)));
  }
  const std::string file = "options/" + name;
  const std::string value = is_off ? "0" : "1";
  const std::string common = TRY(read("trace_options"));
  if (folder_.empty() || has_word(common, name) || has_word(common, "no" + name)) return set(file, value);
  // A tracer's own options are one for all instances before Linux 6.19, which only a change shows.
  if (value_of(path(file)) == value) return journal_->claim(file, Claim::shared);
  const std::string old = value_of(file);
  TRY(journal_->remember(file, old));
  TRY(set(file, value));
  if (value_of(file) == old) {
    journal_->forget();
    return {};
  }
  TRY(journal_->claim(file, Claim::sole));
  return check_no_other_tracer(file);
}

Result<void> Instance::set_buffer() {
  constexpr uint64_t kUsualKb = 8192;
  constexpr uint64_t kUsualKbInAll = 256 << 10;
  constexpr uint64_t kLeastKb = 1408;
  const uint64_t cpus = TRY(online_cpus()).size();
  const uint64_t buffer_kb =
      settings_.buffer_kb.value_or(std::clamp(kUsualKbInAll / cpus, kLeastKb, kUsualKb));
  // The kernel would give the buffers all its memory, and then kill some process for lack of it.
  const auto memory_kb = static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES) * (::getpagesize() / 1024));
  if (buffer_kb > memory_kb / 2 / cpus)
    return error("buffers of {} KB for {} would take over half of the memory", grouped(buffer_kb),
                 counted(cpus, "CPU"));
  TRY(set("buffer_size_kb", std::to_string(buffer_kb)));
  TRY(set("buffer_percent", "10"));
  page_size_ = static_cast<uint32_t>(parse_number(value_of(path("buffer_subbuf_size_kb"))).value_or(0) << 10);
  if (page_size_ == 0) page_size_ = static_cast<uint32_t>(::getpagesize());
  if (settings_.clock && !set("trace_clock", *settings_.clock))
    return error("this kernel has no clock '{}', only {}", printable(*settings_.clock),
                 trimmed(TRY(read("trace_clock"))));
  return settings_.cpus.empty() ? Result<void>{} : set("tracing_cpumask", mask_of(settings_.cpus));
}

// Each list of threads is known to have been empty before the run.
Result<void> Instance::set_threads(const char* kind, std::span<const pid_t> threads) {
  for (const auto& [whose, is_used] :
       {std::pair{"event", !settings_.events.empty()}, {"ftrace", settings_.tracer != "nop"}}) {
    if (!is_used) continue;
    const std::string file = fmt::format("set_{}_{}", whose, kind);
    if (folder_.empty()) TRY(journal_->remember(file, ""));
    TRY(write_all(TRY(tracefs_.open_file(path(file), O_WRONLY | O_APPEND)).get(), absl::StrJoin(threads, " "),
                  file));
  }
  return {};
}

Result<void> Instance::arm(const char* kind, std::span<const pid_t> threads) {
  TRY(set_threads(kind, threads));
  // The tracer cannot be changed once a buffer is open.
  TRY(set("current_tracer", settings_.tracer));
  for (const Settings::Event& event : settings_.events) TRY(set(event_file(event.tracepoint, "enable"), "1"));
  return {};
}

Result<void> Instance::trace_only(std::span<const pid_t> threads) { return arm("pid", threads); }

Result<void> Instance::trace_all_but_sonde() { return arm("notrace_pid", own_threads()); }

Result<void> Instance::leave_out_new_threads() { return set_threads("notrace_pid", own_threads()); }

int Instance::turn(char state) const { return ::write(switch_.get(), &state, 1) < 0 ? errno : 0; }

Result<Fd> Instance::open_pages(int cpu) const {
  return tracefs_.open_file(path(fmt::format("per_cpu/cpu{}/trace_pipe_raw", cpu)), O_RDONLY | O_NONBLOCK);
}

uint64_t Instance::statistic(int cpu, std::string_view name) const {
  const std::string text = value_of(path(fmt::format("per_cpu/cpu{}/stats", cpu)));
  for (const std::string_view line : split(text, '\n')) {
    if (line.substr(0, line.find(':')) == name)
      return parse_number(trimmed(line.substr(line.find(':') + 1))).value_or(0);
  }
  return 0;
}

Result<void> Instance::close() {
  stop();
  switch_.reset();
  return journal_->undo();
}

}  // namespace sonde::ftrace
