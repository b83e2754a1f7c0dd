#include <algorithm>

#include "base/text.h"
#include "probe/named/code.h"
#include "probe/program_points.h"
#include "probe/signatures.h"
#include "symbols/code/instruction.h"
#include "symbols/elf/debug_file.h"

namespace sonde::named {
namespace {

// Falls back on a path under /proc, since the kernel's syntax has no quoting and a replaced file has no path.
std::string path_for_kernel(const ElfFile& elf, const std::string& root) {
  const std::string path = root + elf.path();
  const Result<ElfFile> there = ElfFile::open(path);
  const bool plain = printable(path) == path && path.find_first_of(" #") == std::string::npos;
  return plain && there && there->id() == elf.id() ? path : proc_path(elf.descriptor());
}

class ProgramCode : public Code {
 public:
  ProgramCode(ProgramObject object, std::string root) : object_(std::move(object)), root_(std::move(root)) {}

  const ProgramObject* program() const override { return &object_; }

  Result<std::vector<Site>> entries(const std::string& pattern) override {
    if (const std::optional<uint64_t> address =
            pattern.starts_with("0x") ? parse_number(pattern, 0) : std::nullopt) {
      Site site = TRY(site_at(*address));
      if (site.offset != 0 || code().unit_at(*address)->symbols.empty())
        site.function = fmt::format("abs_{:x}", *address);
      return std::vector{site};
    }
    std::vector<Site> sites;
    for (const NamedUnit& unit : named_units(code())) {
      // Code without a name may be a block of some function, so no wildcard takes it.
      const std::optional<std::string_view> name =
          unit.names.empty() ? std::nullopt : matching_name(pattern, object_.names, unit);
      if (!name) continue;
      if (!unit.unit->resolves.empty()) {
        if (has_wildcard(pattern)) continue;
        return error("{} is an IFUNC that selects code outside {}, such as the kernel's vDSO", *name,
                     object_.names.label);
      }
      // Go runs a function's first instructions again after growing the stack.
      const Result<uint64_t> entry = entry_address(code(), *unit.unit);
      if (!entry && has_wildcard(pattern)) continue;
      if (!entry) return error("{} cannot be probed: {}", *name, entry.error().message);
      const bool after_mark =
          decode_range(code().elf(), unit.unit->start, *entry).size() == 1 &&
          *entry == unit.unit->start + 4 &&
          decode_range(code().elf(), unit.unit->start, *entry).front().role == Role::branch_target_marker;
      sites.push_back(site_in(*unit.unit, after_mark ? unit.unit->start : *entry));
      sites.back().function = function_name(*name);
      sites.back().in_prologue = true;
      sites.back().implements_ifunc = !is_own_name(code(), *unit.unit, *name);
    }
    return sites;
  }

  std::set<std::string> function_names(const std::string& pattern) override {
    std::set<std::string> names;
    for (const NamedUnit& unit : named_units(code())) {
      for (const std::string_view name : unit.names) {
        if (names_symbol(pattern, name)) names.insert(function_name(name));
      }
    }
    return names;
  }

  Error no_function(const std::string& pattern) override {
    return no_program_function(pattern, {&object_, 1});
  }

  Result<Site> at_offset(const Site& entry, uint64_t offset) override {
    const CodeUnit& unit = *code().unit_at(entry.address);
    if (offset >= unit.end - unit.start)
      return error("{} is only {} long", entry.function, counted(unit.end - unit.start, "byte"));
    Site site = TRY(site_at(unit.start + offset));
    site.function = entry.function;
    return site;
  }

  Result<const DebugInfo*> debug_info() override {
    const auto read = [&]() -> Result<std::unique_ptr<DebugInfo>> {
      std::unique_ptr<DebugInfo> info = DebugInfo::read(code(), root_);
      if (!info) return error("{} has no DWARF; {}", object_.names.label, dwarf_advice(code().elf().path()));
      return info;
    };
    return TRY(debug_info_.get(read))->get();
  }

  // The address must begin an instruction. A breakpoint in the middle of one would corrupt the program.
  Result<Site> site_at(uint64_t address) override {
    const CodeUnit* unit = code().unit_at(address);
    if (unit == nullptr) return error("{:#x} is in no function of {}", address, object_.names.label);
    const std::vector<Instruction> all = decode_range(code().elf(), unit->start, unit->end);
    const auto holder = std::ranges::upper_bound(all, address, {}, &Instruction::end);
    const std::string name = unit_name(object_.names, *unit);
    if (holder == all.end())
      return error("{}+{} lies beyond the instructions that sonde can decode", name, address - unit->start);
    if (holder->address != address) {
      return error("{}+{} is in the middle of an instruction; the nearest begin at +{} and +{}", name,
                   address - unit->start, holder->address - unit->start, holder->end() - unit->start);
    }
    return site_in(*unit, address);
  }

  std::optional<uint64_t> debug_address(const Site& site) override { return site.address; }

  Result<std::vector<Variable>> known_parameters(const Site& site) override {
    if (!site.point || site.inlined() || (site.offset != 0 && !site.in_prologue)) return Error{};
    std::vector<Variable> parameters =
        signature_at_entry(code(), TRY(debug_info()), *code().unit_at(site.address), site.address).variables;
    std::erase_if(parameters, [&](const Variable& one) {
      return !one.is_parameter || !one.place || site.has_stored_parameters;
    });
    return parameters;
  }

  // The kernel adds the number after "@+" to the probe's address less the probe's offset in the file.
  Result<std::string> fetch_global(const Site& site, uint64_t address) override {
    return fmt::format("@+{}", static_cast<int64_t>(address - site.address +
                                                    code().elf().file_offset_of(site.address).value_or(0)));
  }

 private:
  const ObjectCode& code() const { return *object_.code; }

  Site site_in(const CodeUnit& unit, uint64_t address) const {
    const std::string name = unit_name(object_.names, unit);
    return {name,
            unit.symbols.empty() ? name : std::string{unit.symbols.front()},
            address - unit.start,
            address,
            {},
            fmt::format("{}:{:#x}", path_, code().elf().file_offset_of(address).value_or(0))};
  }

  ProgramObject object_;
  std::string root_;
  std::string path_ = path_for_kernel(code().elf(), root_);
  Lazy<std::unique_ptr<DebugInfo>> debug_info_;
};

}  // namespace

std::unique_ptr<Code> program_code(ProgramObject object, const FileView& view) {
  return std::make_unique<ProgramCode>(std::move(object), view.root());
}

}  // namespace sonde::named
