#include "symbols/dwarf/debug_info.h"

#include <absl/container/flat_hash_map.h>
#include <elfutils/libdwfl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "symbols/dwarf/locations.h"
#include "symbols/dwarf/types.h"
#include "symbols/elf/debug_file.h"
#include "symbols/names.h"

namespace sonde {
namespace {

using namespace dwarf;

// The limit on the nesting of DIEs. A damaged file could otherwise use up the stack.
constexpr int kDeepest = 256;

// This stops libdwfl from looking for debug files. sonde has done that, and decides when to use the network.
int find_nothing(Dwfl_Module*, void**, const char*, Dwarf_Addr, const char*, const char*, GElf_Word, char**) {
  return -1;
}

constexpr Dwfl_Callbacks kCallbacks = {nullptr, find_nothing, dwfl_offline_section_address, nullptr};

const char* name_of(Dwarf_Die& die) {
  Dwarf_Attribute attribute;
  const char* linkage = dwarf_formstring(dwarf_attr_integrate(&die, DW_AT_linkage_name, &attribute));
  return linkage != nullptr ? linkage : dwarf_diename(&die);
}

CodePoint point_in(Dwarf_Die& function, uint64_t address) {
  return {address, text_or_empty(name_of(function)), dwarf_tag(&function) == DW_TAG_inlined_subroutine,
          function.addr};
}

// A function that the linker dropped is left at address zero.
uint64_t entry_of(Dwarf_Die& function) {
  Dwarf_Addr base = 0;
  Dwarf_Addr start = 0;
  Dwarf_Addr end = 0;
  if (dwarf_entrypc(&function, &start) != 0) dwarf_ranges(&function, 0, &base, &start, &end);
  return start;
}

// GCC splits a function's tail off and may then inline it again, as if called from its own first line.
bool is_own_inlined_part(Dwarf_Die& inlined) {
  Dwarf_Attribute attribute;
  const auto same = [&](unsigned call, unsigned declaration) {
    return dwarf_attr(&inlined, call, &attribute) != nullptr &&
           number_of(inlined, call) == number_of(inlined, declaration);
  };
  return dwarf_tag(&inlined) == DW_TAG_inlined_subroutine && same(DW_AT_call_line, DW_AT_decl_line) &&
         same(DW_AT_call_column, DW_AT_decl_column);
}

// Appends the functions and blocks that hold the address, outermost first. Returns whether there were any.
bool add_scopes(const Dwarf_Die& parent, uint64_t address, std::vector<Dwarf_Die>& scopes, int depth = 0) {
  bool found = false;
  for_each_child(parent, [&](Dwarf_Die& die) {
    const int tag = dwarf_tag(&die);
    if (found || !can_hold_code(tag) || depth > kDeepest) return;
    found = dwarf_haspc(&die, address) == 1;
    if (found) scopes.push_back(die);
    if (found || tag == DW_TAG_namespace) found |= add_scopes(die, address, scopes, depth + 1);
  });
  return found;
}

// A nested function, or a method of a local class, is described inside a DIE that does not hold its code. So
// where add_scopes() finds nothing, this walks the whole compilation unit.
bool add_nested_scopes(const Dwarf_Die& parent, uint64_t address, std::vector<Dwarf_Die>& scopes,
                       int depth = 0) {
  if (add_scopes(parent, address, scopes)) return true;
  bool found = false;
  for_each_child(parent, [&](Dwarf_Die& die) {
    if (!found && depth < kDeepest && can_describe_functions(dwarf_tag(&die)))
      found = add_nested_scopes(die, address, scopes, depth + 1);
  });
  return found;
}

std::string whole_path(Dwarf_Die& unit, const char* file) {
  Dwarf_Attribute attribute;
  const std::filesystem::path folder{
      text_or_empty(dwarf_formstring(dwarf_attr(&unit, DW_AT_comp_dir, &attribute)))};
  const std::filesystem::path path{text_or_empty(file)};
  // For some files, libdw has already put a relative compilation folder in front.
  return (path.native().starts_with(folder.native() + "/") ? path : folder / path).lexically_normal();
}

std::optional<SourceLine> declaration_of(Dwarf_Die& function) {
  // dwarf_decl_file() is not used, since it takes file number 0, which DWARF 5 allows, to mean no file.
  Dwarf_Attribute attribute;
  Dwarf_Word index = 0;
  Dwarf_Die unit;
  Dwarf_Files* files = nullptr;
  int line = 0;
  if (dwarf_formudata(dwarf_attr_integrate(&function, DW_AT_decl_file, &attribute), &index) != 0 ||
      dwarf_cu_die(attribute.cu, &unit, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr) == nullptr ||
      dwarf_getsrcfiles(&unit, &files, nullptr) != 0 || dwarf_decl_line(&function, &line) != 0)
    return std::nullopt;
  return SourceLine{whole_path(unit, dwarf_filesrc(files, index, nullptr, nullptr)), line};
}

// Finds the wanted DIE that has a qualified C++ name, such as "geometry::Parser".
template <typename Wanted>
std::optional<Dwarf_Die> declared_as(const Dwarf_Die& scope, std::string_view name, Wanted is_wanted,
                                     int depth = 0) {
  std::optional<Dwarf_Die> found;
  for_each_child(scope, [&](Dwarf_Die& die) {
    const int tag = dwarf_tag(&die);
    const bool is_scope = tag == DW_TAG_namespace || tag == DW_TAG_structure_type || tag == DW_TAG_class_type;
    if (found || depth > kDeepest || !(is_scope || is_wanted(die))) return;
    const std::string_view own = text_or_empty(dwarf_diename(&die));
    if (own == name && is_wanted(die))
      found = die;
    else if (tag == DW_TAG_namespace && own.empty())
      found = declared_as(die, name, is_wanted, depth + 1);
    else if (is_scope && name.starts_with(own) && name.substr(own.size()).starts_with("::"))
      found = declared_as(die, name.substr(own.size() + 2), is_wanted, depth + 1);
  });
  return found;
}

// Calls visit(unit, path, line, address) for each statement in the files whose paths end in `tail`.
template <typename Visit>
void for_each_statement(Dwarf* dwarf, std::string_view tail, Visit visit) {
  const std::string wanted = std::filesystem::path{tail}.lexically_normal();
  for (Dwarf_Die& unit : units_of(dwarf)) {
    Dwarf_Lines* lines = nullptr;
    size_t count = 0;
    if (dwarf_getsrclines(&unit, &lines, &count) != 0) continue;
    absl::flat_hash_map<const char*, std::string> paths;
    for (size_t i = 0; i < count; ++i) {
      Dwarf_Line* line = dwarf_onesrcline(lines, i);
      const auto [path, added] = paths.try_emplace(dwarf_linesrc(line, nullptr, nullptr));
      if (added) path->second = whole_path(unit, path->first);
      bool statement = false;
      bool ends = true;
      int number = 0;
      Dwarf_Addr address = 0;
      if (path_ends_with(path->second, wanted) && dwarf_linebeginstatement(line, &statement) == 0 &&
          statement && dwarf_lineendsequence(line, &ends) == 0 && !ends && dwarf_lineno(line, &number) == 0 &&
          dwarf_lineaddr(line, &address) == 0)
        visit(unit, path->second, number, address);
    }
  }
}

}  // namespace

bool path_ends_with(std::string_view path, std::string_view tail) {
  return path.ends_with(tail) && (path.size() == tail.size() || path[path.size() - tail.size() - 1] == '/');
}

struct DebugInfo::Handles {
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> session;
  Dwfl_Module* module;
  Dwarf* dwarf;
  Dwarf_Addr bias;  // What to add to DWARF's addresses to get libdwfl's.
  std::unique_ptr<Dwarf_CFI, int (*)(Dwarf_CFI*)> eh_frame;
  Types types{dwarf};
  absl::flat_hash_map<std::string_view, std::set<uint64_t>> symbols;  // Filled at first use.

  Dwarf_Die entry(void* place) const {
    Dwarf_Die die{};
    dwarf_die_addr_die(dwarf, place, &die);
    return die;
  }

  // clang writes no .debug_aranges, so the units may have to be searched one by one.
  std::optional<Dwarf_Die> unit_at(uint64_t address) const {
    Dwarf_Die found;
    if (dwarf_addrdie(dwarf, address, &found) != nullptr && dwarf_haschildren(&found) == 1) return found;
    for (Dwarf_Die& unit : units_of(dwarf)) {
      if (dwarf_haspc(&unit, address) == 1) return unit;
    }
    return std::nullopt;
  }

  std::vector<Dwarf_Die> scopes_at(uint64_t address) const {
    std::vector<Dwarf_Die> scopes;
    if (const std::optional<Dwarf_Die> unit = unit_at(address)) add_nested_scopes(*unit, address, scopes);
    return scopes;
  }
};

DebugInfo::DebugInfo(std::unique_ptr<Handles> handles) : handles_(std::move(handles)) {}
DebugInfo::~DebugInfo() = default;

// This uses libdwfl, and not libdw alone, because libdwfl applies a kernel module's relocations.
std::unique_ptr<DebugInfo> DebugInfo::read(const ElfFile& debug, const ElfFile& code) {
  if (debug.section(".debug_info") == nullptr) return nullptr;
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> session{dwfl_begin(&kCallbacks), dwfl_end};
  const int file = ::fcntl(debug.descriptor().get(), F_DUPFD_CLOEXEC, 0);
  Dwfl_Module* module = dwfl_report_offline(session.get(), "", debug.path().c_str(), file);
  if (module == nullptr) ::close(file);
  dwfl_report_end(session.get(), nullptr, nullptr);
  Dwarf_Addr bias = 0;
  Dwarf* dwarf = dwfl_module_getdwarf(module, &bias);
  if (dwarf == nullptr) return nullptr;
  return std::unique_ptr<DebugInfo>{new DebugInfo{std::unique_ptr<Handles>{new Handles{
      std::move(session), module, dwarf, bias, {dwarf_getcfi_elf(code.handle()), dwarf_cfi_end}}}}};
}

std::unique_ptr<DebugInfo> DebugInfo::read(const ObjectCode& code, const std::string& root) {
  const bool kept_symbols_only =
      code.elf().has_symbol_table() && code.elf().section(".debug_info") == nullptr;
  const std::optional<ElfFile> separate =
      kept_symbols_only ? find_debug_file(code.elf(), root) : std::nullopt;
  return read(separate ? *separate : code.debug_elf(), code.elf());
}

std::vector<CodePoint> DebugInfo::copies(const std::function<bool(std::string_view)>& wanted) const {
  absl::flat_hash_map<const char*, bool> verdicts{{nullptr, false}};
  std::vector<CodePoint> found;
  for (std::vector<Dwarf_Die> pending = units_of(handles_->dwarf); !pending.empty();) {
    const Dwarf_Die parent = pending.back();
    pending.pop_back();
    for_each_child(parent, [&](Dwarf_Die& die) {
      const int tag = dwarf_tag(&die);
      if (can_describe_functions(tag)) pending.push_back(die);
      const uint64_t entry = is_function(tag) ? entry_of(die) : 0;
      if (entry == 0) return;
      const auto [verdict, added] = verdicts.try_emplace(name_of(die));
      if (added) verdict->second = wanted(verdict->first);
      if (verdict->second && !is_own_inlined_part(die)) found.push_back(point_in(die, entry));
    });
  }
  std::ranges::stable_sort(found, {}, &CodePoint::address);
  return found;
}

std::vector<CodePoint> DebugInfo::inlined_in(const CodePoint& copy) const {
  std::vector<CodePoint> found;
  for (std::vector<Dwarf_Die> pending{handles_->entry(copy.copy)}; !pending.empty();) {
    const Dwarf_Die parent = pending.back();
    pending.pop_back();
    for_each_child(parent, [&](Dwarf_Die& die) {
      const int tag = dwarf_tag(&die);
      if (tag == DW_TAG_lexical_block || is_own_inlined_part(die)) {
        pending.push_back(die);
      } else if (tag == DW_TAG_inlined_subroutine && entry_of(die) != 0) {
        found.push_back(point_in(die, entry_of(die)));
      }
    });
  }
  return found;
}

std::vector<ObjectCode::Extent> DebugInfo::extents_of(const CodePoint& copy) const {
  Dwarf_Die function = handles_->entry(copy.copy);
  std::vector<ObjectCode::Extent> extents;
  Dwarf_Addr base = 0;
  Dwarf_Addr start = 0;
  Dwarf_Addr end = 0;
  for (ptrdiff_t next = 0; (next = dwarf_ranges(&function, next, &base, &start, &end)) > 0;) {
    if (start < end) extents.push_back({start, end});
  }
  return extents;
}

std::optional<CodePoint> DebugInfo::point_at(uint64_t address) const {
  std::vector<Dwarf_Die> scopes = handles_->scopes_at(address);
  return scopes.empty() ? std::nullopt : std::optional{point_in(scopes.front(), address)};
}

std::vector<std::pair<CodePoint, int>> DebugInfo::statements_in(std::string_view file,
                                                                std::optional<int> only) const {
  std::map<std::pair<int, void*>, CodePoint> by_copy;
  for_each_statement(
      handles_->dwarf, file, [&](Dwarf_Die& unit, const std::string& path, int line, uint64_t address) {
        std::vector<Dwarf_Die> scopes;
        if (line != only.value_or(line) || !add_nested_scopes(unit, address, scopes)) return;
        // The line belongs to the function that begins last before it in its file.
        Dwarf_Die* owner = &scopes.front();
        int begins = 0;
        for (Dwarf_Die& scope : scopes) {
          const std::optional<SourceLine> declared =
              is_function(dwarf_tag(&scope)) ? declaration_of(scope) : std::nullopt;
          if (!declared || declared->file != path || declared->line > line || declared->line < begins)
            continue;
          owner = &scope;
          begins = declared->line;
        }
        by_copy.try_emplace({line, owner->addr}, point_in(*owner, address));
      });
  std::vector<std::pair<CodePoint, int>> statements;
  statements.reserve(by_copy.size());
  for (const auto& [copy, point] : by_copy) statements.emplace_back(point, copy.first);
  return statements;
}

std::vector<CodePoint> DebugInfo::points_of_line(std::string_view file, int line) const {
  std::vector<CodePoint> points;
  for (const auto& [point, number] : statements_in(file, line)) points.push_back(point);
  std::ranges::sort(points, {}, &CodePoint::address);
  return points;
}

std::vector<std::pair<std::string, std::set<int>>> DebugInfo::lines_with_code(std::string_view file) const {
  std::map<std::string, std::set<int>> lines;
  for_each_statement(handles_->dwarf, file, [&](Dwarf_Die&, const std::string& path, int number, uint64_t) {
    lines[path].insert(number);
  });
  return {lines.begin(), lines.end()};
}

std::optional<SourceLine> DebugInfo::line_at(uint64_t address) const {
  std::optional<Dwarf_Die> unit = handles_->unit_at(address);
  if (!unit) return std::nullopt;
  Dwarf_Line* line = dwarf_getsrc_die(&*unit, address);
  int number = 0;
  if (dwarf_lineno(line, &number) != 0) return std::nullopt;
  return SourceLine{whole_path(*unit, dwarf_linesrc(line, nullptr, nullptr)), number};
}

std::vector<SourceFrame> DebugInfo::frames_at(uint64_t address) const {
  std::optional<Dwarf_Die> unit = handles_->unit_at(address);
  if (!unit) return {};
  std::vector<Dwarf_Die> scopes;
  add_nested_scopes(*unit, address, scopes);
  std::vector<SourceFrame> frames;
  SourceLine line = line_at(address).value_or(SourceLine{});
  Dwarf_Files* files = nullptr;
  dwarf_getsrcfiles(&*unit, &files, nullptr);
  for (size_t i = scopes.size(); i-- > 0;) {
    Dwarf_Die& scope = scopes[i];
    if (!is_function(dwarf_tag(&scope)) || is_own_inlined_part(scope)) continue;
    frames.push_back({text_or_empty(name_of(scope)), line});
    if (dwarf_tag(&scope) == DW_TAG_subprogram) break;
    line = {whole_path(*unit,
                       dwarf_filesrc(files, number_of(scope, DW_AT_call_file).value_or(0), nullptr, nullptr)),
            static_cast<int>(number_of(scope, DW_AT_call_line).value_or(0))};
  }
  if (frames.empty() && line.line != 0) frames.push_back({{}, line});
  return frames;
}

std::optional<SourceLine> DebugInfo::declared_at(const CodePoint& point) const {
  Dwarf_Die function = handles_->entry(point.copy);
  return declaration_of(function);
}

Type DebugInfo::prototype_of(const CodePoint& point) const {
  // A copy may have lost or reordered its parameters, so the prototype is that of its abstract origin.
  Dwarf_Die function = handles_->entry(point.copy);
  return handles_->types.type_at(referenced(function, DW_AT_abstract_origin).value_or(function));
}

bool DebugInfo::has_changed_convention(const CodePoint& point) const {
  Dwarf_Die function = handles_->entry(point.copy);
  return number_of(function, DW_AT_calling_convention) == DW_CC_nocall;
}

std::vector<Variable> DebugInfo::variables_at(const CodePoint& point) const {
  const std::vector<Dwarf_Die> outer = handles_->scopes_at(point.address);
  if (outer.empty()) return {};
  const FrameContext frame{
      point.address, outer.front(), {handles_->eh_frame.get(), dwarf_getcfi(handles_->dwarf)}};
  std::vector<Dwarf_Die> scopes{handles_->entry(point.copy)};
  add_scopes(scopes.front(), point.address, scopes);
  scopes.erase(std::find_if(scopes.begin() + 1, scopes.end(),
                            [](Dwarf_Die& scope) { return is_function(dwarf_tag(&scope)); }),
               scopes.end());
  std::ranges::reverse(scopes);
  Dwarf_Die unit;
  const size_t local_scopes = scopes.size();
  if (dwarf_diecu(&scopes.back(), &unit, nullptr, nullptr) != nullptr) scopes.push_back(unit);

  std::vector<Variable> variables;
  for (size_t i = 0; i < scopes.size(); ++i) {
    for_each_child(scopes[i], [&](Dwarf_Die& die) {
      const int tag = dwarf_tag(&die);
      const char* name =
          tag == DW_TAG_variable || tag == DW_TAG_formal_parameter ? dwarf_diename(&die) : nullptr;
      if (name == nullptr || (i == local_scopes && dwarf_hasattr(&die, DW_AT_location) == 0)) return;
      variables.push_back(
          {name, handles_->types.type_of(die), place_of(die, frame), tag == DW_TAG_formal_parameter});
      variables.back().is_global = i == local_scopes;
      variables.back().has_fixed_place = has_fixed_place(die);
      variables.back().has_no_place = dwarf_hasattr(&die, DW_AT_location) == 0;
      Dwarf_Attribute attribute;
      dwarf_formflag(dwarf_attr_integrate(&die, DW_AT_variable_parameter, &attribute),
                     &variables.back().is_result);
    });
  }
  return variables;
}

std::optional<Type> DebugInfo::type_named(std::string_view spelling) const {
  const bool has_keyword = spelling.starts_with("struct ") || spelling.starts_with("union ") ||
                           spelling.starts_with("class ") || spelling.starts_with("enum ");
  const std::string_view name = has_keyword ? spelling.substr(spelling.find(' ') + 1) : spelling;
  const auto is_type = [&](Dwarf_Die& die) {
    const int tag = dwarf_tag(&die);
    const bool is_tagged = tag == DW_TAG_structure_type || tag == DW_TAG_class_type ||
                           tag == DW_TAG_union_type || tag == DW_TAG_enumeration_type;
    const bool is_plain = name == spelling && (tag == DW_TAG_typedef || tag == DW_TAG_base_type);
    return (is_tagged || is_plain) && dwarf_hasattr(&die, DW_AT_declaration) == 0;
  };
  for (const Dwarf_Die& unit : units_of(handles_->dwarf)) {
    if (std::optional<Dwarf_Die> found = declared_as(unit, name, is_type))
      return handles_->types.type_at(*found);
  }
  return std::nullopt;
}

std::optional<Variable> DebugInfo::global_named(std::string_view name, std::string_view file) const {
  const auto is_variable = [](Dwarf_Die& die) {
    return dwarf_tag(&die) == DW_TAG_variable && dwarf_hasattr(&die, DW_AT_location) != 0;
  };
  for (Dwarf_Die& unit : units_of(handles_->dwarf)) {
    if (!file.empty() && !path_ends_with(text_or_empty(dwarf_diename(&unit)), file)) continue;
    std::optional<Dwarf_Die> found = declared_as(unit, name, is_variable);
    // A definition may stand outside the namespace or class that declares it.
    if (!found && name.find("::") != std::string_view::npos) {
      for_each_child(unit, [&](Dwarf_Die& die) {
        if (is_variable(die) && demangle(text_or_empty(name_of(die)), Parameters::omit) == name) found = die;
      });
    }
    if (found)
      return Variable{std::string{name}, handles_->types.type_of(*found), place_of(*found, {0, unit, {}})};
  }
  return std::nullopt;
}

CodePoint DebugInfo::after_prologue(const CodePoint& entry) const {
  Dwarf_Die function = handles_->entry(entry.copy);
  // Only unoptimised code has all of its parameters in the frame, where its prologue has yet to store them.
  // Any function may have some there, since the last arguments are passed on the stack.
  std::optional<bool> unstored;
  for_each_child(function, [&](Dwarf_Die& die) {
    if (dwarf_tag(&die) == DW_TAG_formal_parameter) unstored = unstored.value_or(true) && lives_in_frame(die);
  });
  Dwarf_Addr* found = nullptr;
  const int count =
      !entry.inlined && unstored.value_or(false) ? dwarf_entry_breakpoints(&function, &found) : 0;
  const std::unique_ptr<Dwarf_Addr, void (*)(void*)> addresses{count > 0 ? found : nullptr, std::free};
  return count > 0 ? point_in(function, *addresses) : entry;
}

std::optional<std::pair<std::string_view, uint64_t>> DebugInfo::symbol_at(uint64_t address) const {
  GElf_Off offset = 0;
  GElf_Sym symbol;
  const char* name = dwfl_module_addrinfo(handles_->module, address + handles_->bias, &offset, &symbol,
                                          nullptr, nullptr, nullptr);
  if (name == nullptr) return std::nullopt;
  return std::pair{std::string_view{name}, offset};
}

std::vector<uint64_t> DebugInfo::addresses_of(std::string_view symbol) const {
  auto& symbols = handles_->symbols;
  for (int i = symbols.empty() ? dwfl_module_getsymtab(handles_->module) : 0; i-- > 0;) {
    GElf_Sym details;
    GElf_Addr address = 0;
    const char* name =
        dwfl_module_getsym_info(handles_->module, i, &details, &address, nullptr, nullptr, nullptr);
    if (name != nullptr && GELF_ST_TYPE(details.st_info) != STT_OBJECT)
      symbols[name].insert(address - handles_->bias);
  }
  const auto found = symbols.find(symbol);
  return found != symbols.end() ? std::vector(found->second.begin(), found->second.end())
                                : std::vector<uint64_t>{};
}

}  // namespace sonde
