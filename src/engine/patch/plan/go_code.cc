#include "engine/patch/plan/go_code.h"

#include <algorithm>
#include <array>

namespace sonde::patch {
namespace {

// A stub uses two registers that Go's conventions leave free at a call. Assembly may have conventions of its
// own, or be called from C, so it is hooked only where it is known to be called from Go.
bool is_plain_assembly(std::string_view name) {
  constexpr std::array<std::string_view, 9> kPrefixes = {"runtime.memmove",
                                                         "runtime.memclrNoHeapPointers",
                                                         "runtime.memequal",
                                                         "runtime.cmpstring",
                                                         "internal/bytealg.",
                                                         "crypto/",
                                                         "hash/",
                                                         "math.",
                                                         "math/"};
  return std::ranges::any_of(kPrefixes, [&](std::string_view prefix) { return name.starts_with(prefix); }) &&
         name.find("Internal") == std::string_view::npos;
}

}  // namespace

Result<GoCode> GoCode::read(const ElfFile& elf) {
  GoCode code;
  code.functions_ = read_go_functions(elf);
  // Go 1.18 began to mark assembly as such.
  const auto preempt = std::ranges::find_if(code.functions_, [](const GoFunction& function) {
    return function.name == "runtime.asyncPreempt" && function.is_assembly;
  });
  const std::vector<Instruction> body = preempt != code.functions_.end()
                                            ? decode_range(elf, preempt->start, preempt->end)
                                            : std::vector<Instruction>{};
  const auto call = std::ranges::find(body, Flow::call, &Instruction::flow);
  const std::optional<int32_t> frame_size =
      call != body.end() ? preempt->frame_size_at(call->end()) : std::nullopt;
  if (!frame_size) return error("it was built by a Go older than 1.18, or by one that sonde does not know");
  code.resumption_ = {call->end(), preempt->end, *frame_size};
  return code;
}

const GoFunction* GoCode::function_at(uint64_t address) const {
  const auto after = std::ranges::upper_bound(functions_, address, {}, &GoFunction::start);
  return after != functions_.begin() && address < std::prev(after)->end ? &*std::prev(after) : nullptr;
}

std::string_view GoCode::entry_refusal(const CodeUnit& unit) const {
  const GoFunction* function = function_at(unit.start);
  if (function == nullptr || !function->is_assembly || is_plain_assembly(function->name)) return {};
  return "it is Go assembly, which may keep a value in any register";
}

}  // namespace sonde::patch
