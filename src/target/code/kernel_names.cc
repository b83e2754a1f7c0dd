#include "target/code/kernel_names.h"

#include "base/text.h"
#include "kernel/rights.h"

namespace sonde {
namespace {

// Returns the address at which a module is loaded now, from /proc/modules.
std::optional<uint64_t> present_start_of(std::string_view module) {
  const std::string lines = read_setting("/proc/modules").value_or("");
  for (const std::string_view line : split(lines, '\n')) {
    const std::vector<std::string_view> words = words_of(line);
    if (words.size() > 5 && words[0] == module) return parse_number(words[5], 0);
  }
  return std::nullopt;
}

}  // namespace

KernelNames::KernelNames(const TaskHistory& tasks, RunningKernel& kernel, const std::string& build_id,
                         const std::string& release)
    : tasks_(tasks) {
  if (build_id.empty() ? release == RunningKernel::release() : build_id == RunningKernel::build_id())
    running_ = &kernel;
}

const KernelSymbols* KernelNames::symbols() {
  if (given_) return &*given_;
  const Result<KernelSymbols*> own =
      running_ != nullptr ? running_->symbols()
                          : error("it was not this one; --kallsyms takes a copy of its /proc/kallsyms");
  if (own && (*own)->has_addresses()) return *own;
  note_ = "the kernel's functions have no names: " + (own ? why_addresses_are_hidden() : own.error().message);
  return nullptr;
}

// Returns what to add to a recorded address of the binary to get its address among `symbols`.
std::optional<uint64_t> KernelNames::shift_of(const BinaryName& binary, const KernelSymbols& symbols) {
  const auto& [anchor, recorded] = tasks_.kernel_anchor();
  const std::vector<const KernelSymbol*> found = symbols.named(anchor);
  const uint64_t shift = found.empty() || recorded == 0 ? 0 : found.front()->address - recorded;
  if (binary.kind == BinaryName::Kind::kernel) return shift;
  if (given_) return shift == 0 ? std::optional{shift} : std::nullopt;
  const std::string label = binary.label();
  const std::string module = label.substr(1, label.size() - 2);
  if (!binary.build_id.empty() && binary.build_id != RunningKernel::build_id(module)) return std::nullopt;
  const std::optional<uint64_t> start = present_start_of(module);
  return start ? std::optional{*start - tasks_.start_of_module(label)} : std::nullopt;
}

PlaceName KernelNames::find(const BinaryName& binary, uint64_t address) {
  const KernelSymbols* all = symbols();
  if (all == nullptr) return {};
  const auto [known, is_new] = shifts_.try_emplace(binary.path);
  if (is_new) known->second = shift_of(binary, *all);
  const std::optional<uint64_t> shift = known->second;
  const KernelSymbol* symbol = shift ? all->containing(address + *shift) : nullptr;
  if (!shift || symbol == nullptr) return {};
  const bool belongs = binary.kind == BinaryName::Kind::kernel
                           ? symbol->module.empty()
                           : binary.label() == fmt::format("[{}]", symbol->module);
  // What lies far past the last symbol is generated code.
  constexpr uint64_t kLongestFunction = 1 << 20;
  const uint64_t offset = address + *shift - symbol->address;
  return belongs && offset < kLongestFunction ? PlaceName{symbol->name, offset} : PlaceName{};
}

}  // namespace sonde
