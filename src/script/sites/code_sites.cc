// The functions, callees, statements, markers and PLT entries of one program or library.
#include <algorithm>

#include "base/text.h"
#include "probe/function_selector.h"
#include "script/sites/callees.h"
#include "script/sites/site.h"
#include "symbols/code/linkage.h"
#include "symbols/code/linked_functions.h"
#include "symbols/elf/debug_file.h"
#include "target/code/code_census.h"

namespace sonde::script {
namespace {

// FUNCTION@FILE:LINES, where LINES is *, N, N-M or a list of those; or FUNCTION@FILE+N.
struct Specification {
  std::string function, file, lines;
  bool is_relative = false;

  explicit Specification(const std::string& text) : function(text.substr(0, text.find('@'))) {
    if (function.size() == text.size()) return;
    file = text.substr(function.size() + 1);
    const size_t mark = file.find_last_not_of("0123456789*-,");
    if (mark == std::string::npos || mark + 1 == file.size() || (file[mark] != ':' && file[mark] != '+'))
      return;
    is_relative = file[mark] == '+';
    lines = file.substr(mark + 1);
    file.resize(mark);
  }

  bool has_file(const std::string& path) const {
    return glob_matches(file, path) || glob_matches("*/" + file, path);
  }

  bool has_line(int line, int declared) const {
    const auto wanted = static_cast<uint64_t>(is_relative ? line - declared : line);
    return std::ranges::any_of(split(lines, ','), [&](std::string_view range) {
      const std::vector<std::string_view> ends = split(range, '-');
      return range == "*" || (parse_number(ends.front()).value_or(UINT64_MAX) <= wanted &&
                              wanted <= parse_number(ends.back()).value_or(0));
    });
  }
};

// What callee("NAME"), callees or callees(DEPTH) asks for.
struct CalleeChoice {
  std::string name = "*";
  int64_t depth = 1;
};

std::optional<CalleeChoice> take_callees(PointReader& rest) {
  if (const std::string* name = rest.text("callee")) return CalleeChoice{.name = *name};
  if (const int64_t* depth = rest.number("callees")) return CalleeChoice{.depth = *depth};
  // A wildcard, as in function("f").*, does not stand for the callees.
  if (PointReader{rest}.skip("call") || !rest.skip("callees")) return std::nullopt;
  return CalleeChoice{};
}

class CodeSites {
 public:
  CodeSites(const std::string& prefix, const Object& object, Environment& env)
      : prefix_(prefix), object_(object), code_(object.code()), env_(env) {}

  Result<std::vector<Site>> find(PointReader rest) {
    const std::string* provider = rest.text("provider");
    if (const std::string* name = rest.text("mark")) {
      TRY(rest.finish(""));
      TRY(add_markers(provider != nullptr ? *provider : "*", *name));
    } else if (provider != nullptr) {
      return rest.mismatch("mark(\"NAME\")");
    } else if (const std::string* function = rest.text("function")) {
      if (const std::optional<CalleeChoice> callees = take_callees(rest)) {
        TRY(add_callees(*function, *callees, rest));
      } else {
        TRY(add_functions(Specification{*function}, rest));
      }
    } else if (const std::string* linked = rest.text("plt"); linked != nullptr || rest.skip("plt")) {
      TRY(add_linkage_entries(linked != nullptr ? *linked : "*", rest));
    } else if (const std::string* statement = rest.text("statement")) {
      const bool is_nearest = rest.skip("nearest");
      TRY(rest.finish("nearest"));
      TRY(add_statements(Specification{*statement}, is_nearest));
    } else if (const int64_t* address = rest.number("statement")) {
      TRY(rest.finish(""));
      TRY(add_address(static_cast<uint64_t>(*address)));
    } else {
      return rest.mismatch(
          R"(function("NAME"), statement("NAME@FILE:LINE"), mark("NAME"), plt, library("NAME"), begin, end, thread or syscall)");
    }
    // A generic function has many copies of one name.
    for (const std::string& refusal : refusals_) {
      if (std::ranges::count(env_.notes, refusal) == 0) env_.notes.push_back(refusal);
    }
    return std::move(sites_);
  }

 private:
  Site& add(std::string_view kind, const std::string& argument, std::string_view suffix = {}) {
    const std::string place = fmt::format("{}({}){}", kind, literal_of(argument), suffix);
    Site& site = sites_.emplace_back(Site{Site::Kind::program, fmt::format("{}.{}", prefix_, place)});
    site.within_program = place;
    site.object = &object_;
    site.only_target = true;
    return site;
  }

  Result<const DebugInfo*> needed_debug_info() const {
    if (object_.debug_info() != nullptr) return object_.debug_info();
    return error("{} has no DWARF to tell its files and lines ({})", code_.elf().path(),
                 dwarf_advice(code_.elf().path()));
  }

  std::string function_at(uint64_t address) const {
    const CodeUnit* unit = code_.unit_at(address);
    return unit != nullptr ? unit_name(object_.program.names, *unit) : "";
  }

  Result<void> add_markers(const std::string& provider, const std::string& name) {
    const Probe probe{ProbeKind::usdt, name, code_.elf().path(), provider, name};
    for (const Marker& marker : match_markers(object_.program, probe)) {
      Site& site = add("mark", std::string{marker.name});
      site.name = marker.name;
      site.provider = marker.provider;
      site.function = function_at(marker.address);
      site.points.points = {{marker.address, 1, nullptr, true}};
      site.semaphore = marker.semaphore;
      site.signature = [marker, object = &object_] {
        Signature signature = signature_of(marker, &object->elf());
        for (Variable& variable : signature.variables) variable.is_parameter = true;
        return signature;
      };
    }
    return sites_.empty() ? no_marker(probe, {&object_.program, 1}) : Result<void>{};
  }

  Result<void> add_linkage_entries(const std::string& pattern, PointReader rest) {
    const bool on_return = rest.skip("return");
    TRY(rest.finish(""));
    const std::map<uint64_t, LinkedFunction> functions = linked_functions(code_);
    std::vector<std::string> others;
    for (const LinkageEntry& entry : linkage_entries(code_.elf())) {
      const auto linked = functions.find(entry.slot);
      if (linked == functions.end()) continue;
      const std::string symbol{linked->second.symbol};
      others.push_back(function_name(symbol));
      if (!names_symbol(pattern, symbol)) continue;
      Site& site = add("plt", symbol, on_return ? ".return" : "");
      site.on_return = on_return;
      site.is_linkage_entry = true;
      site.number = static_cast<int64_t>(entry.address);
      site.name = symbol;
      site.function = function_name(symbol);
      site.points.points = {{entry.address, 1, nullptr, true}};
      site.signature = [] { return untyped_signature("a PLT entry has no types"); };
    }
    if (!sites_.empty()) return {};
    if (others.empty())
      return error("{} has no PLT entries; it may be static, or built with -fno-plt", code_.elf().path());
    return error("the PLT of {} has no such entry{}", code_.elf().path(),
                 did_you_mean(near_matches(pattern, others)));
  }

  void add_point(std::string_view kind, const CodePoint& point, const SourceLine& line,
                 std::string_view suffix = {}) {
    const std::string name = function_name(point.function);
    if (!can_probe_at(code_, point.address))
      return refusals_.push_back(fmt::format("{}@{}:{} is not probed: the kernel cannot step its instruction",
                                             name, line.file, line.line));
    Site& site = add(kind, fmt::format("{}@{}:{}", name, line.file, line.line), suffix);
    site.function = name;
    site.points.points = {{point.address, 1, nullptr, true}};
    site.signature = [debug_info = object_.debug_info(), point] {
      return Signature{debug_info->variables_at(point)};
    };
  }

  // A breakpoint within an instruction would change what the program does.
  Result<void> add_address(uint64_t address) {
    if (!can_probe_at(code_, address))
      return error("no instruction that the kernel can probe begins at {:#x}", address);
    const DebugInfo* debug_info = object_.debug_info();
    const std::optional<CodePoint> point =
        debug_info != nullptr ? debug_info->point_at(address) : std::nullopt;
    Site& site = add("statement", fmt::format("{:#x}", address));
    site.function = function_at(address);
    site.points.points = {{address, 1, nullptr, true}};
    if (point)
      site.signature = [debug_info, point = *point] { return Signature{debug_info->variables_at(point)}; };
    return {};
  }

  Result<void> add_statements(const Specification& wanted, bool is_nearest) {
    const DebugInfo& debug_info = *TRY(needed_debug_info());
    if (wanted.lines.empty())
      return error("name the line, as in \"main@app.c:12\", or all with \"main@*:*\"");
    // For each file, the line that declares each copy of a function.
    std::map<std::string, std::map<void*, int>> copies;
    for (const CodePoint& copy :
         debug_info.copies([&](std::string_view name) { return names_symbol(wanted.function, name); })) {
      const std::optional<SourceLine> declared = debug_info.declared_at(copy);
      if (declared && wanted.has_file(declared->file)) copies[declared->file][copy.copy] = declared->line;
    }
    if (copies.empty()) return error("DWARF has no such function in such a file");
    std::vector<std::string> others;

    for (const auto& [file, declared] : copies) {
      for (const auto& [point, line] : debug_info.statements_in(file)) {
        const auto copy = declared.find(point.copy);
        if (copy == declared.end()) continue;
        if (others.empty() || others.back() != std::to_string(line)) others.push_back(std::to_string(line));
        const int origin = wanted.is_relative ? copy->second : 0;
        const bool is_passed =
            is_nearest && sites_.empty() &&
            static_cast<uint64_t>(line - origin) > parse_number(wanted.lines).value_or(UINT64_MAX);
        if (is_passed || wanted.has_line(line, copy->second)) add_point("statement", point, {file, line});
      }
    }
    if (sites_.empty() && !refusals_.empty()) return Error{refusals_.front()};
    return sites_.empty()
               ? error("no code begins at that line; add .nearest, or take one of {}", listed(others, 30))
               : Result<void>{};
  }

  Result<void> add_functions(const Specification& wanted, PointReader rest) {
    const bool on_return = rest.skip("return");
    const bool only_calls = on_return || rest.skip("call");
    const bool only_inlined = !only_calls && rest.skip("inline");
    const bool only_exported = rest.skip("exported");
    if (on_return) rest.number("maxactive");
    TRY(rest.finish(R"(call, return, inline, exported, callee("NAME") or callees)"));
    if (!wanted.file.empty() || only_inlined) TRY(needed_debug_info());
    is_running_ = on_return && is_already_running();
    // If no function has this whole name, it may be a method's, or in a namespace.
    for (Specification tried = wanted; const char* scope : {"", "*::"}) {
      if (!sites_.empty() || !refusals_.empty()) break;
      tried.function = scope + wanted.function;
      const std::vector<CodePoint> inlined =
          only_calls || only_exported ? std::vector<CodePoint>{} : inlined_copies(tried);
      if (!only_inlined)
        add_calls(tried, on_return ? ".return" : only_calls ? ".call" : "", only_exported, inlined);
      for (const CodePoint& copy : inlined)
        add_point("function", copy, object_.debug_info()->declared_at(copy).value_or(SourceLine{}),
                  ".inline");
    }
    if (sites_.empty() && !refusals_.empty()) return Error{refusals_.front()};
    if (sites_.empty() && !wanted.file.empty())
      return error("DWARF has no such function in such a file{}", wanted.lines.empty() ? "" : " and line");
    if (sites_.empty()) return no_program_function(wanted.function, {&object_.program, 1});
    return {};
  }

  bool is_already_running() const {
    const bool is_launched = env_.target.pid == 0 && !env_.target.program.empty();
    return !is_launched && !CodeCensus::take().users_of(code_.elf()).empty();
  }

  Result<void> add_callees(const std::string& function, const CalleeChoice& choice, PointReader rest) {
    const bool on_return = rest.skip("return");
    const bool only_calls = on_return || rest.skip("call");
    const bool only_inlined = !only_calls && rest.skip("inline");
    TRY(rest.finish("call, return or inline"));
    const DebugInfo& debug_info = *TRY(needed_debug_info());
    const std::vector<CodePoint> callers = copies_named(Specification{function});
    if (callers.empty()) return error("DWARF has no function {}", literal_of(function));
    Callees callees = TRY(find_callees(code_, debug_info, callers, choice.depth));
    refusals_ = std::move(callees.refusals);
    std::erase_if(callees.found,
                  [&](const Callee& callee) { return callee.inlined ? only_calls : only_inlined; });
    const std::vector<Callee> chosen = callees_named(Specification{choice.name}, callees.found);
    if (on_return) {
      add_callee_returns(chosen);
    } else {
      for (const Callee& callee : chosen) add_callee(callee, only_calls ? ".call" : "");
    }
    if (!sites_.empty()) return {};
    if (!refusals_.empty()) return Error{refusals_.front()};
    std::set<std::string> others;
    for (const Callee& callee : callees.found) others.insert(function_name(callee.symbol));
    return error("it calls no such function by name in its own program or library{}",
                 others.empty() ? "" : "; it calls " + listed(std::vector(others.begin(), others.end()), 30));
  }

  // If no function has this whole name, it may be a method's, or in a namespace.
  std::vector<CodePoint> copies_named(const Specification& wanted) {
    std::vector<CodePoint> copies;
    for (const std::string& pattern : {wanted.function, "*::" + wanted.function}) {
      copies =
          object_.debug_info()->copies([&](std::string_view name) { return names_symbol(pattern, name); });
      // DWARF has only one of a function's names, and the symbol table has them all.
      for (const NamedUnit& unit : named_units(code_)) {
        if (!matching_name(pattern, object_.program.names, unit)) continue;
        const std::optional<CodePoint> copy = object_.debug_info()->point_at(unit.unit->start);
        if (copy && !names_symbol(pattern, copy->function)) copies.push_back(*copy);
      }
      std::erase_if(copies, [&](const CodePoint& copy) { return !is_at(wanted, copy); });
      if (!copies.empty()) break;
    }
    return copies;
  }

  std::vector<Callee> callees_named(const Specification& wanted, std::span<const Callee> all) {
    std::vector<Callee> chosen;
    for (const std::string& pattern : {wanted.function, "*::" + wanted.function}) {
      for (Callee callee : all) {
        const std::optional<std::string_view> name =
            callee.inlined
                ? callee.symbol
                : matching_name(pattern, object_.program.names, {callee.entry, callee.entry->symbols});
        if (!name || !names_symbol(pattern, *name)) continue;
        callee.symbol = *name;
        if (callee.inlined ? is_at(wanted, *callee.inlined) : is_in_file(wanted, *callee.entry))
          chosen.push_back(std::move(callee));
      }
      if (!chosen.empty()) break;
    }
    return chosen;
  }

  std::string point_of(const Callee& callee, std::string_view suffix) const {
    return fmt::format("{}.function({}).callee({}){}", prefix_, literal_of(function_name(callee.caller)),
                       literal_of(function_name(callee.symbol)), suffix);
  }

  void refuse(const Callee& callee, std::string_view what, std::string_view why) {
    refusals_.push_back(fmt::format("{} of {} by {} is not probed: {}", what, function_name(callee.symbol),
                                    function_name(callee.caller), why));
  }

  void add_callee(const Callee& callee, std::string_view suffix) {
    const uint64_t address = callee.address();
    Result<std::string> test = test_of_paths(code_, address, callee.paths);
    if (!test) return refuse(callee, "a call", test.error().message);
    if (callee.instruction.flow == Flow::conditional_jump)
      return refuse(callee, "a call", "it is a conditional jump");
    if (!can_probe_at(code_, address))
      return refuse(callee, "a call", "the kernel cannot step its instruction");
    Site& site = add("function", {});
    site.point = point_of(callee, suffix);
    site.function = function_name(callee.symbol);
    site.points.points = {{address, 1, nullptr, true}};
    site.is_before_call = callee.instruction.is_call();
    site.test = test.take();
    site.test_walks_stack = !site.test.empty();
    site.signature = [&object = object_, inlined = callee.inlined, entry = callee.entry,
                      is_before_call = site.is_before_call] {
      if (inlined) return Signature{object.debug_info()->variables_at(*inlined)};
      const Result<uint64_t> start = entry_address(object.code(), *entry);
      Signature at_entry =
          signature_with_locals(object.code(), object.debug_info(), *entry, start ? *start : entry->start);
      return is_before_call ? before_call(std::move(at_entry)) : at_entry;
    };
  }

  // Other code may jump to the instruction after a call. So these probes are on the exits of each callee, and
  // test where it is returning to.
  void add_callee_returns(std::span<const Callee> callees) {
    is_running_ = is_already_running();
    std::map<std::pair<const CodeUnit*, std::string_view>, Callee> by_entry_and_caller;
    for (const Callee& callee : callees) {
      if (!callee.instruction.is_call()) {
        refuse(callee, "the return of a call", "a tail call leaves no return address to tell it by");
        continue;
      }
      const auto [joined, is_new] = by_entry_and_caller.try_emplace({callee.entry, callee.caller}, callee);
      if (is_new) joined->second.paths.clear();
      for (const CallPath& path : callee.paths)
        joined->second.paths.emplace_back(path).push_back(callee.instruction);
    }
    for (const auto& [key, callee] : by_entry_and_caller) {
      const Result<std::string> test = test_of_paths_at_exit(code_, callee.paths);
      if (!test) {
        refuse(callee, "the return of a call", test.error().message);
        continue;
      }
      const size_t first = sites_.size();
      const SelectedUnit unit{code_.index_of(*callee.entry), callee.symbol};
      add_call({&unit}, ".return");
      for (Site& site : std::span{sites_}.subspan(first)) {
        site.point = point_of(callee, ".return");
        site.test = *test;
        site.test_walks_stack =
            std::ranges::any_of(callee.paths, [](const CallPath& path) { return path.size() > 1; });
      }
    }
  }

  std::vector<CodePoint> inlined_copies(const Specification& wanted) {
    if (object_.debug_info() == nullptr) return {};
    std::vector<CodePoint> copies = object_.debug_info()->copies(
        [&](std::string_view name) { return names_symbol(wanted.function, name); });
    std::erase_if(copies, [&](const CodePoint& copy) { return !copy.inlined || !is_at(wanted, copy); });
    return copies;
  }

  // A function is at the line that declares it, and at each of its statements.
  bool is_at(const Specification& wanted, const CodePoint& copy) {
    if (wanted.file.empty()) return true;
    const std::optional<SourceLine> declared = object_.debug_info()->declared_at(copy);
    if (!declared || !wanted.has_file(declared->file)) return false;
    if (wanted.lines.empty() || wanted.has_line(declared->line, declared->line)) return true;
    const auto [known, is_new] = statements_.try_emplace(declared->file);
    if (is_new) known->second = object_.debug_info()->statements_in(declared->file);
    return std::ranges::any_of(known->second, [&](const std::pair<CodePoint, int>& statement) {
      return statement.first.copy == copy.copy && wanted.has_line(statement.second, declared->line);
    });
  }

  bool is_in_file(const Specification& wanted, const CodeUnit& unit) {
    if (wanted.file.empty()) return true;
    const std::optional<CodePoint> point = object_.debug_info()->point_at(unit.start);
    return point && is_at(wanted, *point);
  }

  void add_calls(const Specification& wanted, std::string_view suffix, bool only_exported,
                 std::span<const CodePoint> inlined) {
    std::set<std::string_view> probed_at_heads;
    for (const CodePoint& copy : inlined) probed_at_heads.insert(copy.function);
    std::set<uint64_t> exported;
    for (const Symbol& symbol : only_exported ? code_.symbols() : std::vector<Symbol>{}) {
      if (symbol.binding != STB_LOCAL) exported.insert(symbol.address);
    }
    std::vector<SelectedUnit> selected;
    for (const NamedUnit& unit : named_units(code_)) {
      const std::optional<std::string_view> name =
          matching_name(wanted.function, object_.program.names, unit);
      // A call that reaches a split-off tail has passed a head that is probed.
      if (name && unit.unit->piece == Piece::part &&
          probed_at_heads.contains(split_clone_suffix(*name).origin))
        continue;
      if (name && is_in_file(wanted, *unit.unit) && (!only_exported || exported.contains(unit.unit->start)))
        selected.push_back({code_.index_of(*unit.unit), *name});
    }
    for (const std::vector<const SelectedUnit*>& pieces : group_functions(code_, selected))
      add_call(pieces, suffix);
  }

  // Each clone is a site, since its parameters are its own.
  void add_call(const std::vector<const SelectedUnit*>& pieces, std::string_view suffix) {
    const bool on_return = suffix == ".return";
    std::vector<const CodeUnit*> entries;
    entries.reserve(pieces.size());
    for (const SelectedUnit* piece : pieces) entries.push_back(&code_.units()[piece->unit]);
    const std::string_view symbol = pieces.front()->symbol;
    const std::string name =
        symbol.empty() ? unit_name(object_.program.names, *entries.front()) : function_name(symbol);
    const FunctionPoints found = find_points(code_, entries, on_return);
    const std::string& why = found.refusal.empty() && on_return ? found.untimed_reason : found.refusal;
    if (!why.empty() && !is_outermost(code_, *entries.front()))
      refusals_.push_back(
          fmt::format("{}{} is not probed: {}", on_return ? "the return of " : "", name, why));
    if (!why.empty()) return;
    // An IFUNC's implementations are written by hand, and others jump into them, as mempcpy does into memcpy.
    const bool shares_code =
        found.borrows_exits || (!symbol.empty() && !is_own_name(code_, *entries.front(), symbol));
    const bool has_exits_without_entry =
        is_running_ || shares_code || std::ranges::any_of(found.points, &ProbePoint::loops_to_entry);
    for (const CodeUnit* entry : entries) {
      Site& site = add("function", name, suffix);
      site.function = name;
      site.number = static_cast<int64_t>(entries.front()->start);
      site.on_return = on_return;
      site.points = found;
      site.needs_entry = on_return && !env_.in_hooks && has_exits_without_entry;
      std::erase_if(site.points.points, [&](const ProbePoint& point) { return point.unit != entry; });
      site.signature = [&object = object_, entry] {
        return signature_with_locals(object.code(), object.debug_info(), *entry,
                                     *entry_address(object.code(), *entry));
      };
    }
  }

  const std::string& prefix_;
  const Object& object_;
  const ObjectCode& code_;
  Environment& env_;
  std::vector<Site> sites_;
  std::vector<std::string> refusals_;
  std::map<std::string, std::vector<std::pair<CodePoint, int>>> statements_;  // By file.
  bool is_running_ = false;
};

}  // namespace

Result<std::vector<Site>> find_code_sites(PointReader rest, const std::string& prefix, const Object& object,
                                          Environment& env) {
  return CodeSites{prefix, object, env}.find(rest);
}

}  // namespace sonde::script
