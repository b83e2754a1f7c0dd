#include "probe/named/events.h"

#include <algorithm>

#include "base/text.h"
#include "probe/named/fetch.h"
#include "probe/program_points.h"
#include "symbols/elf/runtimes.h"

namespace sonde::named {
namespace {

std::string as_event_name(std::string_view text, std::string_view suffix = {}) {
  constexpr size_t kLongest = 63;
  std::string name;
  for (const char c : text) {
    if (is_identifier_character(c) || !name.ends_with('_')) name += is_identifier_character(c) ? c : '_';
  }
  if (name.empty() || parse_number(name.substr(0, 1))) name.insert(0, "_");
  return name.substr(0, kLongest - suffix.size()).append(suffix);
}

// Names the group as perf does, by the file's name up to its first punctuation.
std::string group_of(const ProgramObject* program) {
  if (program == nullptr) return "probe";
  const std::string_view file = base_name(program->code->elf().path());
  return as_event_name("probe_" +
                       std::string{file.begin(), std::ranges::find_if_not(file, is_identifier_character)});
}

Piece piece_of(const Site& site) {
  return site.inlined() ? Piece::whole : split_clone_suffix(site.symbol).piece;
}

std::string where(const Site& site) {
  const std::string_view origin = split_clone_suffix(site.symbol).origin;
  const bool own = !site.inlined() && origin.size() == site.symbol.size() &&
                   !site.function.starts_with("abs_") && !site.implements_ifunc;
  const std::string holder =
      own ? site.function : function_name(origin).append(site.symbol.substr(origin.size()));
  return site.offset == 0 ? holder : fmt::format("{}+{}", holder, site.offset);
}

class Planner {
 public:
  Planner(const Definition& definition, Code& code, Inlines inlines)
      : definition_(definition), pattern_(definition.probe.name), code_(code), inlines_(inlines) {}

  Result<Plan> plan() {
    if (definition_.probe.kind == ProbeKind::usdt) return plan_markers();
    std::vector<Site> sites =
        pattern_.empty()
            ? TRY(sites_of_line({definition_.file, static_cast<int>(definition_.line.value_or(0))}))
            : TRY(sites_of_function());
    std::map<std::string, std::vector<Site>> by_function;
    for (Site& site : sites) {
      std::vector<Site>& same = by_function[definition_.event.empty() ? site.function : ""];
      if (std::ranges::count(same, site.place, &Site::place) == 0) same.push_back(std::move(site));
    }
    for (auto& [function, its_sites] : by_function) {
      const Result<void> added = add_event(function, its_sites);
      if (added) continue;
      if (by_function.size() == 1) return added.error();
      plan_.notes.push_back(fmt::format("{} is left out: {}", function, added.error().message));
    }
    if (plan_.events.empty()) return Error{plan_.notes.back()};
    warn_of_return_probes();
    return std::move(plan_);
  }

 private:
  Result<std::vector<Site>> sites_of_function() {
    std::vector<Site> sites = TRY(code_.entries(pattern_));
    const bool needs_lines = definition_.line || !definition_.file.empty();
    const Result<const DebugInfo*> debug_info = code_.debug_info();
    if (needs_lines && !debug_info)
      return sites.empty() ? code_.no_function(pattern_) : without_lines(debug_info.error());
    if (debug_info) {
      debug_info_ = *debug_info;
      for (Site& site : sites) locate(site);
      add_inlined_copies(sites);
    }
    if (sites.empty()) return code_.no_function(pattern_);
    if (!definition_.file.empty()) TRY(keep_to_file(sites));
    if (definition_.line.value_or(0) > 0) return sites_of_relative_line(sites);
    drop_tails(sites);
    if (definition_.offset.value_or(0) > 0) return at_offset(sites);
    if (definition_.probe.on_return &&
        std::ranges::any_of(sites, [](const Site& site) { return site.offset != 0 && !site.in_prologue; }))
      return error("%return needs a function's first instruction");
    return sites;
  }

  Error without_lines(const Error& why) const {
    return error("{} needs source lines, and {}", definition_.text, why.message);
  }

  void locate(Site& site) const {
    if (const std::optional<uint64_t> address =
            debug_info_ != nullptr ? code_.debug_address(site) : std::nullopt)
      site.point = debug_info_->point_at(*address);
  }

  std::optional<Site> site_of(const CodePoint& point) {
    Result<Site> site = code_.site_at(point.address);
    if (!site) {
      plan_.notes.push_back(
          fmt::format("a copy of {} is left out: {}", function_name(point.function), site.error().message));
      return std::nullopt;
    }
    site->point = point;
    site->function = function_name(point.function);
    return site.take();
  }

  void add_inlined_copies(std::vector<Site>& sites) {
    std::vector<CodePoint> copies =
        debug_info_->copies([&](std::string_view name) { return names_symbol(pattern_, name); });
    std::erase_if(copies, [](const CodePoint& copy) { return !copy.inlined; });
    if (copies.empty()) return;
    const bool can_probe = !definition_.probe.on_return && definition_.offset.value_or(0) == 0;
    if (!can_probe || inlines_ == Inlines::leave) {
      plan_.notes.push_back(fmt::format("{} is inlined at {}, where the probe will not fire", pattern_,
                                        counted(copies.size(), "place")));
      return;
    }
    for (const CodePoint& copy : copies) {
      if (std::optional<Site> site = site_of(copy)) sites.push_back(*std::move(site));
    }
  }

  Result<void> keep_to_file(std::vector<Site>& sites) const {
    std::set<std::string> others;
    std::erase_if(sites, [&](const Site& site) {
      const std::optional<SourceLine> declared =
          site.point ? debug_info_->declared_at(*site.point) : std::nullopt;
      if (declared) others.insert(declared->file);
      return !declared || !path_ends_with(declared->file, definition_.file);
    });
    if (!sites.empty()) return {};
    return error("{} is not in {}{}{}", pattern_, definition_.file, others.empty() ? "" : ", but in ",
                 listed(std::vector(others.begin(), others.end()), 5));
  }

  // A call that reaches a function's split-off tail has passed its head, so the tail is a site only where no
  // head is.
  void drop_tails(std::vector<Site>& sites) {
    std::set<std::string> with_head;
    for (const Site& site : sites) {
      if (piece_of(site) == Piece::whole) with_head.insert(site.function);
    }
    std::erase_if(sites, [&](const Site& site) {
      if (piece_of(site) == Piece::whole || site.symbol == pattern_) return false;
      const bool dropped = with_head.contains(site.function);
      if (!dropped) {
        plan_.notes.push_back(fmt::format(
            "only the tail of {}, {}, is out of line; a call that returns before it will be missed",
            site.function, site.symbol));
      } else {
        plan_.notes.push_back(
            fmt::format("the compiler has split {}, so calls from where its head was inlined may be missed",
                        site.function));
      }
      return dropped;
    });
  }

  Result<std::vector<Site>> at_offset(const std::vector<Site>& entries) const {
    if (entries.size() > 1) {
      std::vector<std::string> symbols;
      symbols.reserve(entries.size());
      for (const Site& entry : entries) symbols.push_back(entry.symbol);
      return error("an offset needs one function, and {} is {}", pattern_, listed(symbols, 5));
    }
    Site site = TRY(code_.at_offset(entries.front(), definition_.offset.value_or(0)));
    locate(site);
    return std::vector{site};
  }

  Result<std::vector<Site>> sites_of_relative_line(const std::vector<Site>& copies) {
    std::map<std::pair<std::string, int>, const Site*> declarations;
    for (const Site& copy : copies) {
      if (const std::optional<SourceLine> declared =
              copy.point ? debug_info_->declared_at(*copy.point) : std::nullopt)
        declarations.emplace(std::pair{declared->file, declared->line}, &copy);
    }
    std::vector<Site> sites;
    for (const auto& [declared, copy] : declarations) {
      for (Site& site : TRY(sites_of_line(
               {declared.first, declared.second + static_cast<int>(definition_.line.value_or(0))}))) {
        if (!site.point || !copy->point || site.point->function != copy->point->function) continue;
        site.function = copy->function;
        sites.push_back(std::move(site));
      }
    }
    if (sites.empty())
      return error("{} has no line {}; `sonde probe --line {}` shows those it has", pattern_,
                   definition_.line.value_or(0), pattern_);
    return sites;
  }

  Result<std::vector<Site>> sites_of_line(const SourceLine& wanted) {
    const Result<const DebugInfo*> debug_info = code_.debug_info();
    if (!debug_info) return without_lines(debug_info.error());
    debug_info_ = *debug_info;
    line_ = wanted.line;
    std::vector<Site> sites;
    for (const CodePoint& point : debug_info_->points_of_line(wanted.file, wanted.line)) {
      if (std::optional<Site> site =
              point.inlined && inlines_ == Inlines::leave ? std::nullopt : site_of(point))
        sites.push_back(*std::move(site));
    }
    if (!sites.empty()) return sites;
    const auto files = debug_info_->lines_with_code(wanted.file);
    if (files.empty()) return error("no code comes from a source file called {}", wanted.file);
    const std::set<int>& lines = files.front().second;
    if (lines.contains(wanted.line))
      return error("{}:{} has no code that can be probed out of line", wanted.file, wanted.line);
    std::vector<std::string> near;
    const auto after = lines.upper_bound(wanted.line);
    if (after != lines.begin()) near.push_back(fmt::format("{}:{}", wanted.file, *std::prev(after)));
    if (after != lines.end()) near.push_back(fmt::format("{}:{}", wanted.file, *after));
    return error("{}:{} has no code{}", wanted.file, wanted.line, did_you_mean(near));
  }

  // Moves an entry past the prologue if need be: unoptimised code has yet to store its parameters there.
  Result<Site> where_variables_are(const Site& site) const {
    if (code_.program() == nullptr || !site.point || site.offset != 0 || definition_.probe.on_return ||
        std::ranges::none_of(definition_.arguments, names_variable))
      return site;
    const CodePoint later = debug_info_->after_prologue(*site.point);
    const ObjectCode& object = *code_.program()->code;
    if (later.address == site.address || is_loop_head(object, *object.unit_at(site.address), later.address))
      return site;
    Site moved = TRY(code_.site_at(later.address));
    moved.function = site.function;
    moved.point = later;
    moved.has_stored_parameters = moved.in_prologue = true;
    return moved;
  }

  Result<void> check_program_entry(const Site& site) {
    if (code_.program() == nullptr || !site.in_prologue) return {};
    const ObjectCode& object = *code_.program()->code;
    const CodeUnit* unit = object.unit_at(site.address);
    // A return probe overwrites the word at the top of the stack, which it takes for a return address.
    if (definition_.probe.on_return &&
        (unit->start == object.elf().entry_point() || is_outermost(object, *unit)))
      return error("{} has no caller, so a return probe would corrupt its stack", site.function);
    if (is_loop_head(object, *unit, site.address))
      plan_.notes.push_back(
          fmt::format("{0} loops back to its first instruction, so the probe fires for each round; `sonde "
                      "stat -e user:{0}` counts calls",
                      site.function));
    return {};
  }

  Event new_event(const std::string& group, const std::string& name) const {
    const ProgramObject* program = code_.program();
    return {definition_.group.empty() ? group : definition_.group,
            definition_.event.empty() ? name : definition_.event,
            program != nullptr ? program->code->elf().path() : "", definition_.probe.on_return};
  }

  Result<void> add_event(const std::string& function, const std::vector<Site>& sites) {
    const bool relative = !pattern_.empty() && definition_.line.value_or(0) > 0;
    std::string suffix;
    if (definition_.probe.on_return)
      suffix = "__return";
    else if (relative)
      suffix = fmt::format("_L{}", definition_.line.value_or(0));
    Event event = new_event(group_of(code_.program()), as_event_name(function, suffix));
    for (const Site& entry : sites) {
      const Site site = TRY(where_variables_are(entry));
      TRY(check_program_entry(site));
      Result<std::vector<std::string>> fetches =
          fetches_at(code_, site, event.on_return, definition_.arguments, plan_.notes);
      if (!fetches && sites.size() > 1)
        return error("in the copy at {}, {}", where(site), fetches.error().message);
      std::optional<SourceLine> source = site.point ? debug_info_->declared_at(*site.point) : std::nullopt;
      if (source && line_ != 0) source->line = line_;
      if (site.point && definition_.offset) source = debug_info_->line_at(site.point->address);
      auto arguments = TRY(std::move(fetches));
      event.sites.push_back({site.place, std::move(arguments), where(site), std::move(source)});
    }
    plan_.events.push_back(std::move(event));
    return {};
  }

  Result<Plan> plan_markers() {
    const ProgramObject& program = *code_.program();
    const ElfFile& elf = program.code->elf();
    std::map<std::pair<std::string, std::string>, Event> events;
    for (const Marker& marker : match_markers(program, definition_.probe)) {
      const Event blank =
          new_event(as_event_name("sdt_" + std::string{marker.provider}), as_event_name(marker.name));
      Event& event = events.try_emplace({blank.group, blank.name}, blank).first->second;
      Site site = TRY(code_.site_at(marker.address));
      if (const std::optional<uint64_t> semaphore =
              marker.semaphore != 0 ? elf.file_offset_of(marker.semaphore) : std::nullopt)
        site.place += fmt::format("({:#x})", *semaphore);
      if (std::ranges::any_of(definition_.arguments, [](const std::string& argument) {
            return argument.find_first_of("%@\\") == std::string::npos;
          }))
        return error(
            "a marker's arguments go by their registers, which `sonde list -v {}` shows: size=%di:u32",
            definition_.text);
      event.sites.push_back({site.place, definition_.arguments, where(site)});
    }
    if (events.empty()) return no_marker(definition_.probe, {&program, 1});
    for (auto& [name, event] : events) plan_.events.push_back(std::move(event));
    return std::move(plan_);
  }

  void warn_of_return_probes() {
    const ProgramObject* program = code_.program();
    if (program == nullptr || !definition_.probe.on_return) return;
    const std::string_view language = unwinding_language(*program->code);
    if (language.empty()) return;
    const char* hazard = "an exception passes through this function";
    if (language == "Go") hazard = "its runtime grows or scans a stack that holds this function";
    if (language == "Rust") hazard = "a panic unwinds through this function";
    plan_.notes.push_back(
        fmt::format("{} is {} code, and a return probe replaces the return address: while the probe is in "
                    "use, the program will crash if {}",
                    program->names.label, language, hazard));
  }

  const Definition& definition_;
  const std::string& pattern_;
  Code& code_;
  Inlines inlines_;
  const DebugInfo* debug_info_ = nullptr;
  int line_ = 0;  // The line's number in its file, if the definition names a line.
  Plan plan_;
};

}  // namespace

Result<Plan> plan_events(const Definition& definition, Code& code, Inlines inlines) {
  return Planner{definition, code, inlines}.plan();
}

}  // namespace sonde::named
