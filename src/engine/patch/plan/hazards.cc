#include "engine/patch/plan/hazards.h"

#include <algorithm>
#include <array>

#include "symbols/elf/runtimes.h"

namespace sonde::patch {
namespace {

constexpr std::string_view kReturnsTwice = "it returns twice";
constexpr std::string_view kReadsReturnAddress = "it reads its own return address";
constexpr std::string_view kSwitchesStack = "it switches stacks";
constexpr std::string_view kHasNoCaller = "it has no caller to return to";

struct Known {
  std::string_view symbol;
  std::string_view reason;
};

// These are known by name, because an import has no code to scan, and some hide what they do behind a call.
constexpr std::array kUntimed = {
    Known{"setjmp", kReturnsTwice},
    Known{"_setjmp", kReturnsTwice},
    Known{"__sigsetjmp", kReturnsTwice},
    Known{"sigsetjmp", kReturnsTwice},
    Known{"getcontext", kReturnsTwice},
    Known{"vfork", kReturnsTwice},
    Known{"clone", kSwitchesStack},
    Known{"__clone", kSwitchesStack},
    Known{"__unmapself", kSwitchesStack},
    Known{"__clone3", kSwitchesStack},
    Known{"swapcontext", kSwitchesStack},
    Known{"setcontext", kSwitchesStack},
    Known{"__start_context", kSwitchesStack},
    Known{"dlopen", kReadsReturnAddress},
    Known{"dlmopen", kReadsReturnAddress},
    Known{"dlsym", kReadsReturnAddress},
    Known{"dlvsym", kReadsReturnAddress},
    Known{"dl_iterate_phdr", kReadsReturnAddress},
    Known{"backtrace", kReadsReturnAddress},
    Known{"mcount", kReadsReturnAddress},
    Known{"_mcount", kReadsReturnAddress},
    Known{"__fentry__", kReadsReturnAddress},
    Known{"_Unwind_RaiseException", kReadsReturnAddress},
    Known{"_Unwind_Resume", kReadsReturnAddress},
    Known{"_Unwind_Resume_or_Rethrow", kReadsReturnAddress},
    Known{"_Unwind_ForcedUnwind", kReadsReturnAddress},
    Known{"_Unwind_Backtrace", kReadsReturnAddress},
};

bool is_known_function(const CodeUnit& unit, const CodeScan& scan) {
  if (std::ranges::count(scan.branches_into(unit.start, unit.start + 1), Flow::call, &Branch::flow) > 0)
    return true;
  const std::span<const Reference> references = scan.references_into(unit.start, unit.start + 1);
  return !references.empty() &&
         std::ranges::count(references, Reference::Kind::jump_table, &Reference::kind) == 0;
}

}  // namespace

bool is_fragment(const CodeUnit& unit, const UnitFacts& facts) {
  return unit.symbols.empty() && !facts.entry_frame;
}

std::string object_refusal(const ObjectCode& code, bool counts_go) {
  const ElfFile& elf = code.elf();
  if (const std::string_view runtime = managed_runtime(code);
      !runtime.empty() && !(counts_go && is_go(elf))) {
    return fmt::format("it holds {} code, whose runtime walks its own stacks", runtime);
  }
  if (elf.dynamic_value(DT_TEXTREL) || (elf.dynamic_value(DT_FLAGS).value_or(0) & DF_TEXTREL) != 0) {
    return "the loader rewrites its code (text relocations)";
  }
  for (const Segment& segment : elf.segments()) {
    if (segment.executable() && segment.flags != (PF_R | PF_X)) return "its code is writable or unreadable";
  }
  for (const Symbol& symbol : code.symbols()) {
    if (symbol.name == "BORINGSSL_bcm_text_hash") return "it verifies a checksum of its own code";
  }
  return {};
}

std::string_view entry_refusal(const CodeUnit& unit, const CodeScan& scan) {
  const UnitFacts& facts = scan.facts(unit);
  if (unit.start == 0) return "its symbol has no address";
  if (!unit.resolves.empty())
    return "its IFUNC selects code outside the object, such as the kernel's vDSO, or by a table";
  for (const std::string_view symbol : unit.symbols) {
    if (is_managed_function(symbol)) return "it belongs to a runtime that walks its own stacks";
    if (symbol.find("SafeFetch") != std::string_view::npos || symbol.starts_with("__syscall_cancel_arch") ||
        symbol == "__syscall_cp_asm") {
      return "a signal handler recognises it by address";
    }
  }
  if (unit.frame != nullptr && unit.frame->signal_frame) return "it is the return path of signal handlers";
  if (facts.undecodable) return "it holds bytes that are not instructions";
  if (!facts.entry_frame) return "its unwind table shows that it is not entered by a call";
  if (unit.symbols.empty() && !is_known_function(unit, scan)) {
    return "nothing calls it or takes its address, so it may be a block of another function";
  }
  return {};
}

std::string_view untimed_reason(std::string_view symbol) {
  const auto* known = std::ranges::find(kUntimed, symbol, &Known::symbol);
  return known != kUntimed.end() ? known->reason : "";
}

std::string_view untimed_reason(const CodeUnit& unit, const UnitFacts& facts) {
  for (const std::string_view symbol : unit.symbols) {
    if (const std::string_view reason = untimed_reason(symbol); !reason.empty()) return reason;
  }
  if (facts.outermost) return kHasNoCaller;
  if (facts.switches_stack) return kSwitchesStack;
  return facts.reads_return_address ? kReadsReturnAddress : "";
}

std::string_view known_untimed_reason(std::string_view text) {
  for (const std::string_view reason : {kReturnsTwice, kReadsReturnAddress, kSwitchesStack, kHasNoCaller,
                                        kIsInlined, kIsMarker, kHasUnknownUnwinder}) {
    if (reason == text) return reason;
  }
  return {};
}

}  // namespace sonde::patch
