#include "engine/ftrace/named_probes.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cerrno>

#include "base/text.h"

namespace sonde {
namespace {

std::string_view events_file(bool in_program) { return in_program ? "uprobe_events" : "kprobe_events"; }

// The file must never be opened with O_TRUNC, which deletes everybody's probes.
Result<Fd> open_events(const Tracefs& tracefs, bool in_program) {
  Result<Fd> file = tracefs.open_file(events_file(in_program), O_WRONLY | O_APPEND);
  if (file || file.error().os_code != ENOENT) return file;
  return error("this kernel has no {0}probe events; it needs CONFIG_{1}PROBE_EVENTS", in_program ? 'u' : 'k',
               in_program ? 'U' : 'K');
}

// The log holds "[time] trace_kprobe: error: REASON", then "Command: LINE", then a caret.
std::string logged_reason(const Tracefs& tracefs, const std::string& line) {
  constexpr std::string_view kMark = "error: ";
  const Result<std::string> log = tracefs.read("error_log");
  const size_t command = log ? log->rfind("\n  Command: " + line) : std::string::npos;
  const size_t reason = command != std::string::npos ? log->rfind(kMark, command) : std::string::npos;
  return reason != std::string::npos ? log->substr(reason + kMark.size(), command - reason - kMark.size())
                                     : "";
}

std::string why_refused(const Tracefs& tracefs, const named::Event& event, const std::string& line,
                        int code) {
  const std::string logged = logged_reason(tracefs, line);
  if (code == EILSEQ) return "no instruction begins there";
  if (code == EINVAL && event.path.empty() && (logged.empty() || logged.starts_with("Failed to register")))
    return "it lets no probe be put there, as in the code that probes themselves run on, or code that ran "
           "only at boot";
  return logged.empty() ? describe_os_error(code, line).message : fmt::format("{} in: {}", logged, line);
}

}  // namespace

Result<std::vector<NamedProbe>> named_probes(const Tracefs& tracefs) {
  std::vector<NamedProbe> probes;
  for (const bool in_program : {false, true}) {
    const Result<std::string> text = tracefs.read(events_file(in_program));
    if (!text && text.error().os_code == ENOENT) continue;
    if (!text) return text.error();
    // "r10:GROUP/NAME PLACE FETCH..."
    for (const std::string_view line : split(*text, '\n')) {
      const std::vector<std::string_view> words = words_of(line);
      if (words.size() < 2) continue;
      const std::vector<std::string_view> names = split(words[0].substr(words[0].find(':') + 1), '/');
      probes.push_back({{std::string{names.front()}, std::string{names.back()}},
                        in_program,
                        line.starts_with('r'),
                        std::string{words[1]},
                        {words.begin() + 2, words.end()}});
    }
  }
  return probes;
}

std::string definition_line(const named::Event& event, const named::EventSite& site) {
  // By default the kernel follows ten calls at once, and misses the returns of a function that sleeps.
  std::string_view kind = "p";
  if (event.on_return) kind = event.path.empty() ? "r2048" : "r";
  return fmt::format("{}:{}/{} {}{}{}", kind, event.group, event.name, site.place,
                     site.fetches.empty() ? "" : " ", absl::StrJoin(site.fetches, " "));
}

Result<void> check_can_add(const Tracefs& tracefs, bool in_program) {
  TRY(open_events(tracefs, in_program));
  return {};
}

Result<std::vector<std::string>> add_event(const Tracefs& tracefs, named::Event& event) {
  const Fd file = TRY(open_events(tracefs, !event.path.empty()));
  // One write adds every site, so not even SIGKILL leaves an event that counts only some.
  std::string lines;
  for (const named::EventSite& site : event.sites) lines += definition_line(event, site) + "\n";
  std::vector<std::string> refusals;
  if (write_all(file.get(), lines, "")) return refusals;

  const std::vector<NamedProbe> added = TRY(named_probes(tracefs));
  const auto accepted = std::ranges::count(added, Tracepoint{event.group, event.name}, &NamedProbe::event);
  std::vector<named::EventSite> kept;
  for (named::EventSite& site : event.sites) {
    const std::string line = definition_line(event, site);
    const Result<void> written =
        &site - event.sites.data() < accepted ? Result<void>{} : write_all(file.get(), line + "\n", "");
    if (written) {
      kept.push_back(std::move(site));
    } else {
      refusals.push_back(fmt::format("the kernel refuses {}: {}", site.where,
                                     why_refused(tracefs, event, line, written.error().os_code)));
    }
  }
  event.sites = std::move(kept);
  if (event.sites.empty()) return Error{refusals.front()};
  return refusals;
}

Result<void> delete_event(const Tracefs& tracefs, const NamedProbe& probe) {
  const Fd file = TRY(open_events(tracefs, probe.in_program));
  const Result<void> written =
      write_all(file.get(), fmt::format("-:{}/{}\n", probe.event.system, probe.event.name), "");
  if (written) return {};
  if (written.error().os_code == EBUSY)
    return error("cannot delete {}: a tool is using it, or it is enabled in tracefs", probe.event.text());
  return os_error(written.error().os_code, "cannot delete {}", probe.event.text());
}

uint64_t missed_hits(const Tracefs& tracefs, std::span<const Tracepoint> events) {
  const Result<std::string> profile = tracefs.read("kprobe_profile");
  uint64_t missed = 0;
  // "NAME HITS MISSES"
  for (const std::string_view line : split(profile ? std::string_view{*profile} : "", '\n')) {
    const std::vector<std::string_view> words = words_of(line);
    if (words.size() == 3 && std::ranges::count(events, words[0], &Tracepoint::name) > 0)
      missed += parse_number(words[2]).value_or(0);
  }
  return missed;
}

}  // namespace sonde
