#include "capture/named/probe_editor.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "capture/named/named_places.h"
#include "probe/named/source.h"

namespace sonde {
namespace {

bool matches(std::string_view patterns, const Tracepoint& event) {
  return patterns.empty() || std::ranges::any_of(split(patterns, ','), [&](std::string_view pattern) {
           return glob_matches(std::string{pattern},
                               pattern.find(':') != std::string_view::npos ? event.text() : event.name);
         });
}

// "  probe:NAME  (on WHERE in PATH with ARGUMENTS)"
std::string event_line(const Tracepoint& event, const std::string& where, bool on_return,
                       const std::string& path, const std::vector<std::string>& fetches) {
  std::vector<std::string> names;
  names.reserve(fetches.size());
  for (const std::string& fetch : fetches) names.push_back(fetch.substr(0, fetch.find('=')));
  return printable(fmt::format("  {:<20} (on {}{}{}{}{}{})", event.text(), where, on_return ? "%return" : "",
                               path.empty() ? "" : " in ", path, names.empty() ? "" : " with ",
                               absl::StrJoin(names, " "))) +
         "\n";
}

}  // namespace

Result<named::Code*> ProbeEditor::code_for(const Probe& probe) {
  std::error_code unreachable;
  if (settings_.source_folder && !std::filesystem::is_directory(*settings_.source_folder, unreachable))
    return error("--source: {} is not a folder", *settings_.source_folder);
  std::optional<std::string> object = probe.object.empty() ? settings_.program : probe.object;
  if (probe.kind == ProbeKind::kernel && object)
    return error("{} is in the kernel, and --exec names a program", probe.text);
  if (probe.kind == ProbeKind::user && !object) object = "";
  std::unique_ptr<named::Code>& code = codes_[object];
  if (code) return code.get();
  if (!object) {
    if (settings_.target) return error("--target-ns applies to programs; name one with --exec");
    code = TRY(named::kernel_code(kernel_, settings_.kernel_files));
    return code.get();
  }
  const FileView& view = *TRY(
      view_.get([&] { return settings_.target ? FileView::of_process(*settings_.target) : FileView{}; }));
  std::vector<ProgramObject> objects = TRY(find_objects(*object, view));
  // A definition that names no object means the process's executable.
  if (objects.size() > 1 && !object->empty())
    return error("{} may be {} or {}; name one", *object, objects[0].code->elf().path(),
                 objects[1].code->elf().path());
  code = named::program_code(std::move(objects.front()), view);
  return code.get();
}

Result<std::vector<named::Event>> ProbeEditor::plan(const std::vector<named::Definition>& definitions) {
  constexpr size_t kMostNotes = 10;
  std::vector<named::Event> events;
  for (const named::Definition& definition : definitions) {
    named::Plan plan =
        TRY(named::plan_events(definition, *TRY(code_for(definition.probe)), settings_.inlines));
    size_t sites = 0;
    for (const named::Event& event : plan.events) sites += event.sites.size();
    if (sites > settings_.most_sites)
      return error("{} has {}, more than the limit of {}; narrow it, or raise --max-probes", definition.text,
                   counted(sites, "site"), grouped(settings_.most_sites));
    for (size_t i = 0; i < std::min(plan.notes.size(), kMostNotes); ++i) warn_(plan.notes[i]);
    if (plan.notes.size() > kMostNotes)
      warn_(fmt::format("and {} more of the kind", plan.notes.size() - kMostNotes));
    for (named::Event& event : plan.events) {
      event.is_optional = plan.events.size() > 1;
      events.push_back(std::move(event));
    }
  }
  return events;
}

// The kernel would join a second definition to an event of the same name.
Result<void> ProbeEditor::settle_names(std::vector<named::Event>& events) {
  const Result<Tracefs*> tracefs = kernel_.tracefs();
  std::set<std::string> taken;
  for (named::Event& event : events) {
    const auto is_taken = [&](const Tracepoint& name) {
      return taken.contains(name.text()) || (tracefs && (*tracefs)->has(event_file(name, "format")));
    };
    Tracepoint name{event.group, event.name};
    if (is_taken(name) && !settings_.force) {
      return error(
          "{0} exists already; delete it with `sonde probe --del {0}`, give another NAME=, or add a numbered "
          "one with --force",
          name.text());
    }
    for (int number = 1; is_taken(name); ++number) name.name = fmt::format("{:.58}_{}", event.name, number);
    event.name = name.name;
    taken.insert(name.text());
  }
  return {};
}

Result<void> ProbeEditor::add(std::vector<named::Event> events) {
  if (events.empty()) return {};
  TRY(settle_names(events));
  std::vector<named::Event> added;
  for (named::Event& event : events) {
    if (!settings_.dry_run) {
      const Tracefs& tracefs = *TRY(kernel_.tracefs());
      const Result<void> possible = check_can_add(tracefs, !event.path.empty());
      const Result<std::vector<std::string>> refused_sites =
          possible ? add_event(tracefs, event) : possible.error();
      if (!refused_sites && possible && event.is_optional) {
        warn_(refused_sites.error().message);
        continue;
      }
      if (!refused_sites) {
        for (const named::Event& earlier : added)
          TRY(delete_event(tracefs, {{earlier.group, earlier.name}, !earlier.path.empty()}));
        return refused_sites.error();
      }
      for (const std::string& why : *refused_sites) warn_(why);
    }
    added.push_back(std::move(event));
  }
  if (added.empty()) return error("the kernel refuses every one of them");
  show_added(added);
  return {};
}

void ProbeEditor::show_added(const std::vector<named::Event>& events) {
  const bool several = events.size() > 1 || events.front().sites.size() > 1;
  out_.print("{} new event{}:\n", settings_.dry_run ? "Would add" : "Added", several ? "s" : "");
  std::set<std::string> troubles;
  for (const named::Event& event : events) {
    for (const named::EventSite& site : event.sites) {
      out_.write(
          event_line({event.group, event.name}, site.where, event.on_return, event.path, site.fetches));
      if (!site.source) {
        if (settings_.source_folder)
          troubles.insert("--source has no effect without DWARF, which gives the lines");
        continue;
      }
      const Result<std::vector<std::string>> lines =
          named::source_lines(site.source->file, settings_.source_folder);
      if (!lines && settings_.source_folder) troubles.insert(lines.error().message);
      const auto index = static_cast<size_t>(site.source->line - 1);
      out_.print("      {}:{}{}{}\n", printable(base_name(site.source->file)), site.source->line,
                 lines && index < lines->size() ? ": " : "",
                 lines && index < lines->size() ? trimmed((*lines)[index]) : "");
    }
  }
  if (!settings_.dry_run) {
    out_.print("\nYou can now use it in sonde and perf, as in:\n\n\tsonde stat -a -e {}:{} sleep 1\n\n",
               events.back().group, events.back().name);
  }
  for (const std::string& trouble : troubles) warn_(trouble);
}

Result<void> ProbeEditor::show_definitions(const std::vector<named::Event>& events) {
  for (const named::Event& event : events) {
    for (const named::EventSite& site : event.sites) {
      if (site.place.starts_with("/proc/self/"))
        return error("the kernel's syntax cannot spell the path {}; use --add", event.path);
      out_.print("{}\n", printable(definition_line(event, site)));
    }
  }
  return {};
}

Result<void> ProbeEditor::remove(const std::string& patterns) {
  if (patterns.empty()) return error("--del needs an event's name, or '*' for all");
  const Tracefs& tracefs = *TRY(kernel_.tracefs());
  std::vector<std::string> names;
  std::vector<std::string> failures;
  bool any = false;
  for (const NamedProbe& probe : TRY(named_probes(tracefs))) {
    if (std::ranges::count(names, probe.event.text()) > 0) continue;
    names.push_back(probe.event.text());
    if (!matches(patterns, probe.event)) continue;
    any = true;
    if (const Result<void> deleted = settings_.dry_run ? Result<void>{} : delete_event(tracefs, probe);
        !deleted) {
      failures.push_back(deleted.error().message);
    } else {
      out_.print("{} event: {}\n", settings_.dry_run ? "Would remove" : "Removed", names.back());
    }
  }
  if (!failures.empty()) return Error{absl::StrJoin(failures, "\n")};
  // As in perf, a wildcard that finds nothing has done its work.
  if (any || has_wildcard(patterns)) return {};
  return error("no named probe matches '{}'; {}", patterns,
               names.empty() ? "there are none" : "there are " + listed(names, 10));
}

Result<void> ProbeEditor::list(const std::string& patterns) {
  NamedPlaces places{kernel_};
  for (const NamedProbe& probe : TRY(named_probes(*TRY(kernel_.tracefs())))) {
    if (!matches(patterns, probe.event)) continue;
    const size_t colon = probe.place.rfind(':');
    out_.write(event_line(probe.event, places.describe(probe), probe.on_return,
                          colon != std::string::npos ? probe.place.substr(0, colon) : "", probe.fetches));
  }
  return {};
}

Result<void> ProbeEditor::show_functions(const std::string& pattern) {
  named::Code& code = *TRY(code_for({}));
  std::set<std::string> names = code.function_names(pattern.empty() ? "*" : pattern);
  // As in perf, the implementation's own names are shown only when asked for.
  if (pattern.empty()) std::erase_if(names, [](const std::string& name) { return name.starts_with('_'); });
  if (names.empty()) return code.no_function(pattern.empty() ? "*" : pattern);
  for (const std::string& name : names) out_.print("{}\n", printable(name));
  return {};
}

Result<void> ProbeEditor::show_lines(const std::string& range) {
  out_.write(TRY(named::numbered_source(range, *TRY(code_for({})), settings_.source_folder)));
  return {};
}

}  // namespace sonde
