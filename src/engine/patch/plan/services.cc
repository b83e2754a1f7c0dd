#include "engine/patch/plan/services.h"

#include <algorithm>
#include <array>

#include "symbols/code/instruction.h"
#include "symbols/elf/runtimes.h"

namespace sonde::patch {
namespace {

using agent::Service;

enum class Need {
  always,
  with_frames,  // Only in a mode that follows calls to their returns.
};

struct Watched {
  std::string_view symbol;
  Service service;
  Need need = Need::always;
};

// Each of these is little more than a system call.
constexpr std::array kSystemCalls = {
    Watched{"execve", Service::execve},
    Watched{"execveat", Service::execveat},
    Watched{"fexecve", Service::fexecve},
    Watched{"syscall", Service::raw_syscall},
    Watched{"prctl", Service::prctl},
    Watched{"ptrace", Service::ptrace, Need::with_frames},
    Watched{"fork", Service::fork, Need::with_frames},
    Watched{"_Fork", Service::fork, Need::with_frames},
    Watched{"clone", Service::clone},
    Watched{"unshare", Service::unshare},
    Watched{"setns", Service::setns},
    Watched{"_exit", Service::process_exit},
    Watched{"_Exit", Service::process_exit},
    Watched{"sigaltstack", Service::signal_stack, Need::with_frames},
};

constexpr std::array kLibraryFunctions = {
    Watched{"_dl_find_object", Service::find_object},
    Watched{"pthread_exit", Service::thread_exit},
    Watched{"__call_tls_dtors", Service::thread_exit},
    Watched{"dlopen", Service::true_caller, Need::with_frames},
    Watched{"dlmopen", Service::true_caller, Need::with_frames},
    Watched{"dlsym", Service::true_caller, Need::with_frames},
    Watched{"dlvsym", Service::true_caller, Need::with_frames},
    Watched{"dl_iterate_phdr", Service::true_caller, Need::with_frames},
    Watched{"__cxa_begin_catch", Service::catch_exception, Need::with_frames},
    Watched{"longjmp", Service::long_jump, Need::with_frames},
    Watched{"__longjmp_chk", Service::long_jump, Need::with_frames},
    Watched{"swapcontext", Service::swap_context, Need::with_frames},
    Watched{"setcontext", Service::set_context, Need::with_frames},
};

// Since Rust 1.88, this is only the end of a mangled name.
constexpr std::string_view kRustsCatch = "__rust_panic_cleanup";

// An injected agent watches these in any object, and they come before the tables above.
constexpr std::array kForInjected = {
    Watched{"_Unwind_RaiseException", Service::unwinding, Need::with_frames},
    Watched{"_Unwind_ForcedUnwind", Service::forced_unwinding, Need::with_frames},
    Watched{"_Unwind_Resume", Service::unwinding, Need::with_frames},
    Watched{"_Unwind_Resume_or_Rethrow", Service::unwinding, Need::with_frames},
    Watched{"_Unwind_Backtrace", Service::backtrace, Need::with_frames},
    Watched{"_Unwind_Find_FDE", Service::find_unwind_entry, Need::with_frames},
    Watched{"__cxa_begin_catch", Service::catch_exception, Need::with_frames},
    Watched{kRustsCatch, Service::catch_exception, Need::with_frames},
};
constexpr std::array kInLibcForInjected = {
    Watched{"dl_iterate_phdr", Service::visit_objects, Need::with_frames},
    Watched{"pthread_create", Service::new_thread},
    Watched{"thrd_create", Service::new_thread},
};

constexpr Watched kLoaderBreakpoint{"_dl_debug_state", Service::objects_changed};
constexpr Watched kMuslLongJump{"longjmp", Service::plain_long_jump, Need::with_frames};

bool is_glibc_or_cxx_library(std::string_view soname) {
  constexpr std::array<std::string_view, 5> kLibraries = {"libc.so.", "libdl.so.", "libpthread.so.",
                                                          "libstdc++.so.", "libc++abi.so."};
  return std::ranges::any_of(kLibraries, [&](std::string_view prefix) { return soname.starts_with(prefix); });
}

bool defines(const ObjectCode& code, std::string_view name) {
  return std::ranges::count(code.symbols(), name, &Symbol::name) > 0;
}

bool watches_unwinder(const Services& services) {
  return std::ranges::any_of(services.by_unit, [](const auto& entry) {
    return entry.second == Service::unwinding || entry.second == Service::forced_unwinding ||
           entry.second == Service::backtrace || entry.second == Service::visit_objects ||
           entry.second == Service::find_unwind_entry;
  });
}

// Lists what to look for in the object. Where two entries have one name, the first holds.
std::vector<Watched> functions_to_watch(const ObjectCode& code, bool is_injected, Services& services) {
  const std::vector<std::string_view> sonames = code.elf().dynamic_strings(DT_SONAME);
  const std::string_view soname = sonames.empty() ? "" : sonames.front();
  // musl's C library is its loader too, and may have no soname.
  const bool is_shared_musl = is_injected && defines(code, "__dls3");
  const bool is_musl = is_shared_musl || (services.is_static_program && defines(code, "__init_libc"));
  const bool is_library = is_shared_musl || is_glibc_or_cxx_library(soname);
  services.is_system_library = is_library || is_loader(soname);
  // The private copies of C library functions in glibc's loader run before threads have their storage.
  if (is_loader(soname)) return {kLoaderBreakpoint};
  std::vector<Watched> watched;
  const auto add = [&](std::span<const Watched> more) {
    watched.insert(watched.end(), more.begin(), more.end());
  };
  if (is_shared_musl) watched.push_back(kLoaderBreakpoint);
  if (is_musl) watched.push_back(kMuslLongJump);
  if (is_injected) add(kForInjected);
  if (!is_library && !services.is_static_program) return watched;
  if (is_injected) add(kInLibcForInjected);
  if (is_library) add(kSystemCalls);
  add(kLibraryFunctions);
  return watched;
}

}  // namespace

Services find_services(const ObjectCode& code, bool is_executable, agent::Mode mode, bool is_injected) {
  Services services;
  services.is_static_program = is_injected && is_executable && code.elf().interpreter().empty();
  const std::vector<Watched> watched = functions_to_watch(code, is_injected, services);
  if (watched.empty()) return services;
  for (const Symbol& symbol : code.symbols()) {
    // A shared library's local function of the same name is another one.
    if (symbol.type != STT_FUNC || (symbol.binding == STB_LOCAL && services.is_system_library)) continue;
    const auto found = std::ranges::find(
        watched, symbol.name.ends_with(kRustsCatch) ? kRustsCatch : symbol.name, &Watched::symbol);
    if (found == watched.end() || (found->need == Need::with_frames && mode == agent::Mode::count)) continue;
    if (const CodeUnit* unit = code.unit_at(symbol.address))
      services.by_unit[code.index_of(*unit)] = found->service;
  }
  if (!services.is_static_program || mode == agent::Mode::count || watches_unwinder(services))
    return services;
  if (const CodeUnit* lookup = find_unnamed_table_lookup(code)) {
    services.by_unit[code.index_of(*lookup)] = Service::find_unwind_entry;
  } else {
    services.has_unknown_unwinder = code.elf().section(".gcc_except_table") != nullptr;
  }
  return services;
}

std::vector<WatchedInstruction> find_ends_of_backtraces(const ObjectCode& code, const Services& services) {
  std::vector<WatchedInstruction> ends;
  for (const auto& [index, service] : services.by_unit) {
    if (service != Service::backtrace) continue;
    const CodeUnit& unit = code.units()[index];
    for (const Instruction& instruction : decode_range(code.elf(), unit.start, unit.end)) {
      if (instruction.flow == Flow::return_)
        ends.push_back({instruction.address, index, Service::backtrace_ends});
    }
  }
  return ends;
}

// An unwinder must look for the program header PT_GNU_EH_FRAME, by comparing with that number or subtracting
// it. One with names is watched at its entry points instead, unless it also has libunwind's unw_step().
bool may_hold_unwinder(const ObjectCode& code) {
  const auto steps_by_itself = [](const Symbol& symbol) {
    return symbol.name.ends_with("_step") &&
           (symbol.name.starts_with("_U") || symbol.name.find("unw_") != symbol.name.npos);
  };
  if (defines(code, "_Unwind_RaiseException") && std::ranges::none_of(code.symbols(), steps_by_itself))
    return false;
  return std::ranges::any_of(code.elf().segments(), [](const Segment& segment) {
    const std::string_view bytes = segment.executable() ? as_text(segment.bytes) : "";
    return std::ranges::any_of(std::array{PT_GNU_EH_FRAME, -PT_GNU_EH_FRAME}, [&](const int32_t& number) {
      return bytes.find({reinterpret_cast<const char*>(&number), sizeof number}) != bytes.npos;
    });
  });
}

}  // namespace sonde::patch
