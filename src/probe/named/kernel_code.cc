#include <algorithm>

#include "base/text.h"
#include "kernel/rights.h"
#include "probe/kernel_functions.h"
#include "probe/named/code.h"
#include "symbols/code/calling_convention.h"
#include "symbols/elf/debug_file.h"

namespace sonde::named {
namespace {

std::string module_name(std::string_view file) {
  std::string name{base_name(file).substr(0, base_name(file).find('.'))};
  std::ranges::replace(name, '-', '_');
  return name;
}

// Where distributions and `make modules_install` put the files that have DWARF.
std::vector<std::string> usual_places(const std::string& module) {
  const std::string release = RunningKernel::release();
  const std::string modules = "/lib/modules/" + release;
  if (module.empty()) {
    return {"/usr/lib/debug/boot/vmlinux-" + release, "/usr/lib/debug" + modules + "/vmlinux",
            modules + "/build/vmlinux", "/boot/vmlinux-" + release, "vmlinux"};
  }
  const std::string index = read_setting(modules + "/modules.dep").value_or("");
  for (const std::string_view line : split(index, '\n')) {
    if (module_name(line.substr(0, line.find(':'))) != module) continue;
    const std::string file = fmt::format("{}/{}.ko", modules, line.substr(0, line.find(".ko")));
    return {"/usr/lib/debug" + file, "/usr/lib/debug" + file + ".debug", file};
  }
  return {};
}

class KernelCode : public Code {
 public:
  KernelCode(RunningKernel& kernel, const KernelSymbols& symbols) : kernel_(kernel), symbols_(symbols) {}

  Result<void> use_file(const std::string& path, const std::string& module) {
    ElfFile file = TRY(ElfFile::open(path));
    const std::string running = RunningKernel::build_id(module);
    if (!running.empty() && file.build_id() != running) {
      return error("{} is not the running {}: its build ID is {}, not {}", path,
                   module.empty() ? "kernel" : "module",
                   file.build_id().empty() ? "missing" : file.build_id(), running);
    }
    if (file.section(".debug_info") == nullptr) return error("{} has no DWARF; {}", path, advice());
    given_.emplace(module, std::move(file));
    return {};
  }

  Result<void> keep_to_module(const std::string& module) {
    if (std::ranges::count(symbols_.functions(), module, &KernelSymbol::module) == 0)
      return error("the module {} is not loaded", module);
    module_ = module;
    only_module_ = true;
    return {};
  }

  const ProgramObject* program() const override { return nullptr; }

  Result<std::vector<Site>> entries(const std::string& pattern) override {
    std::vector<Site> sites;
    for (const KernelSymbol* symbol : matching(pattern)) sites.push_back(TRY(site_in(*symbol, 0)));
    if (!only_module_) module_ = sites.empty() ? "" : sites.front().module;
    return sites;
  }

  std::set<std::string> function_names(const std::string& pattern) override {
    std::set<std::string> names;
    for (const KernelSymbol* symbol : matching(pattern))
      names.emplace(split_clone_suffix(symbol->name).origin);
    return names;
  }

  Error no_function(const std::string& pattern) override {
    if (only_module_ && !match_kernel_functions(symbols_, pattern).empty())
      return error("{} is not in the module {}", pattern, module_);
    return error("{}{}", no_kernel_function(symbols_, pattern),
                 pattern.find('/') != std::string::npos ? "; a program is named with -x" : "");
  }

  // The kernel itself checks that an instruction begins at the offset.
  Result<Site> at_offset(const Site& entry, uint64_t offset) override {
    const KernelSymbol& symbol = *namesakes(entry.symbol, entry.module)[rank_of(entry)];
    if (const std::optional<uint64_t> size = symbols_.size_of(symbol); size && offset >= *size)
      return error("{} is at most {} long", entry.symbol, counted(*size, "byte"));
    return site_in(symbol, offset);
  }

  Result<const DebugInfo*> debug_info() override {
    const auto read = [&]() -> Result<std::unique_ptr<DebugInfo>> {
      if (!given_.contains(module_)) {
        std::optional<ElfFile> found = find_build(RunningKernel::build_id(module_), usual_places(module_));
        if (!found)
          return error("the {} DWARF is missing; {}", module_.empty() ? "kernel's" : "module's", advice());
        given_.emplace(module_, *std::move(found));
      }
      const ElfFile& file = given_.at(module_);
      std::unique_ptr<DebugInfo> info = DebugInfo::read(file, file);
      if (!info) return error("the DWARF in {} cannot be read", file.path());
      return info;
    };
    return TRY(debug_info_[module_].get(read))->get();
  }

  // Static functions that share a name are in the same order in the file as in memory.
  Result<Site> site_at(uint64_t debug_address) override {
    const DebugInfo& info = *TRY(debug_info());
    const auto symbol = info.symbol_at(debug_address);
    if (!symbol) return error("no symbol holds the address {:#x}", debug_address);
    const std::vector<uint64_t> in_file = info.addresses_of(symbol->first);
    const std::vector<const KernelSymbol*> running = namesakes(symbol->first, module_);
    const auto rank =
        static_cast<size_t>(std::ranges::find(in_file, debug_address - symbol->second) - in_file.begin());
    if (running.size() != in_file.size() || rank == in_file.size())
      return error("{} is not in the running kernel", symbol->first);
    return site_in(*running[rank], symbol->second);
  }

  std::optional<uint64_t> debug_address(const Site& site) override {
    const Result<const DebugInfo*> info = debug_info();
    if (!info || site.module != module_) return std::nullopt;
    const std::vector<uint64_t> in_file = (*info)->addresses_of(site.symbol);
    if (in_file.size() != namesakes(site.symbol, site.module).size()) return std::nullopt;
    return in_file[rank_of(site)] + site.offset;
  }

  // The calling convention also serves where DWARF's locations begin only after the ftrace call.
  Result<std::vector<Variable>> known_parameters(const Site& site) override {
    if (site.offset != 0 || site.inlined()) return error("away from a function's first instruction");
    if (split_clone_suffix(site.symbol).origin != site.symbol)
      return error("the compiler has changed the parameters of {}", site.symbol);
    return parameters_at_entry(site.point ? TRY(debug_info())->prototype_of(*site.point)
                                          : TRY(kernel_.prototype_of(site.symbol, site.module)));
  }

  Result<std::string> fetch_global(const Site& /*site*/, uint64_t debug_address) override {
    const auto symbol = TRY(debug_info())->symbol_at(debug_address);
    if (!symbol) return error("no symbol holds the address {:#x}", debug_address);
    return fmt::format("@{}+{}", symbol->first, symbol->second);
  }

 private:
  static std::string advice() {
    return fmt::format(
        "install linux-image-{}-dbg, give the file with --vmlinux or --module, or set DEBUGINFOD_URLS",
        RunningKernel::release());
  }

  std::vector<const KernelSymbol*> matching(const std::string& pattern) const {
    std::vector<const KernelSymbol*> found = match_kernel_functions(symbols_, pattern);
    std::erase_if(found,
                  [&](const KernelSymbol* symbol) { return only_module_ && symbol->module != module_; });
    return found;
  }

  std::vector<const KernelSymbol*> namesakes(std::string_view name, std::string_view module) const {
    std::vector<const KernelSymbol*> found = symbols_.named(name);
    std::erase_if(found, [&](const KernelSymbol* symbol) { return symbol->module != module; });
    return found;
  }

  // Returns how many symbols of the same name come before the site's.
  size_t rank_of(const Site& site) const {
    return static_cast<size_t>(std::ranges::count_if(
        namesakes(site.symbol, site.module),
        [&](const KernelSymbol* other) { return other->address < site.address - site.offset; }));
  }

  // The kernel refuses a name that several functions share, so such a site is an offset from a unique name.
  Result<Site> site_in(const KernelSymbol& symbol, uint64_t offset) const {
    const KernelSymbol* anchor = &symbol;
    while (symbols_.named(anchor->name).size() > 1) {
      if (!symbols_.has_addresses())
        return error("several kernel functions are called {}, and {}", symbol.name,
                     why_addresses_are_hidden());
      if (anchor == symbols_.functions().data() || (anchor - 1)->module != symbol.module) break;
      --anchor;
    }
    const uint64_t distance = symbol.address - anchor->address + offset;
    std::string place = fmt::format("{}{}{}", symbol.module, symbol.module.empty() ? "" : ":", anchor->name);
    if (distance != 0) place += fmt::format("+{}", distance);
    return Site{std::string{split_clone_suffix(symbol.name).origin},
                std::string{symbol.name},
                offset,
                symbol.address + offset,
                std::string{symbol.module},
                std::move(place)};
  }

  RunningKernel& kernel_;
  const KernelSymbols& symbols_;
  std::string module_;  // The module whose DWARF is in use, or empty for the kernel's own.
  bool only_module_ = false;
  std::map<std::string, ElfFile> given_;
  std::map<std::string, Lazy<std::unique_ptr<DebugInfo>>> debug_info_;
};

}  // namespace

Result<std::unique_ptr<Code>> kernel_code(RunningKernel& kernel, const KernelFiles& files) {
  auto code = std::make_unique<KernelCode>(kernel, *TRY(kernel.symbols()));
  if (files.image) TRY(code->use_file(*files.image, ""));
  if (files.module) {
    const std::string name = module_name(*files.module);
    TRY(code->keep_to_module(name));
    if (files.module->find_first_of("/.") != std::string::npos) TRY(code->use_file(*files.module, name));
  }
  return std::unique_ptr<Code>{std::move(code)};
}

}  // namespace sonde::named
