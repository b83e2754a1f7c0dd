#include "probe/kernel_functions.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "port/machine.h"
#include "symbols/names.h"
#include "syscall/table.h"

namespace sonde {
namespace {

// Each line holds the names that one piece of work has gone by, oldest first. A name after "~" is an
// inline function of the kernel's headers wherever it has no symbol.
constexpr std::string_view kLineages[] = {
    "clear_huge_page folio_zero_user",
    "copy_user_huge_page copy_user_large_folio",
    // NOLINTNEXTLINE(bugprone-suspicious-missing-comma)
    "~find_get_page ~find_lock_page ~find_or_create_page ~filemap_get_folio ~filemap_lock_folio "
    "~filemap_grab_folio ~__filemap_get_folio __filemap_get_folio_mpol",
    "find_get_entry mapping_get_entry filemap_get_entry",
    "add_to_page_cache_lru filemap_add_folio",
    "mark_page_accessed folio_mark_accessed",
    "account_page_dirtied folio_account_dirtied __folio_mark_dirty",
    "wait_on_page_bit folio_wait_bit",
    "~lock_page ~folio_lock __lock_page __folio_lock",
    "__do_page_cache_readahead do_page_cache_ra page_cache_ra_unbounded",
    "__alloc_pages_nodemask __alloc_pages __alloc_pages_noprof __alloc_frozen_pages_noprof",
    "~kmalloc ~kzalloc __kmalloc __kmalloc_noprof",
    "~copy_from_user _copy_from_user",
    "~copy_to_user _copy_to_user",
    "~spin_lock _raw_spin_lock",
    "~spin_lock_irqsave _raw_spin_lock_irqsave",
    "~printk _printk",
    "do_fork _do_fork kernel_clone",
    "do_page_fault __do_page_fault do_user_addr_fault",
    "do_sys_open do_sys_openat2",
    "do_filp_open do_file_open",
    "generic_make_request submit_bio_noacct",
    "~kfree_skb ~kfree_skb_reason sk_skb_reason_drop",
    "~dev_queue_xmit __dev_queue_xmit",
    "tcp_drop tcp_drop_reason",
    "del_timer timer_delete",
    "del_timer_sync timer_delete_sync",
    "scheduler_tick sched_tick",
};

bool has_function(const KernelSymbols& symbols, const std::string& name) {
  return !match_kernel_functions(symbols, name).empty();
}

std::string unmarked(std::string_view name) { return std::string{name.substr(name.starts_with('~'))}; }

bool is_known_inline(const std::string& name) {
  return std::ranges::any_of(
      kLineages, [&](std::string_view line) { return std::ranges::count(words_of(line), "~" + name) > 0; });
}

std::vector<std::string> syscall_functions(std::string_view name) {
  for (const std::string_view prefix :
       std::initializer_list<std::string_view>{port::kSyscallFunctionPrefix, "sys_", "SyS_"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  std::vector<std::string> calls = syscalls_behind(name);
  calls.emplace_back(name);
  std::vector<std::string> functions;
  for (const Syscall& call : syscalls()) {
    if (std::ranges::count(calls, call.name) > 0) functions.push_back(kernel_function(call));
  }
  return functions;
}

}  // namespace

std::vector<const KernelSymbol*> match_kernel_functions(const KernelSymbols& symbols,
                                                        const std::string& pattern) {
  const std::string_view fixed = std::string_view{pattern}.substr(0, pattern.find_first_of("*?[\\"));
  std::vector<const KernelSymbol*> found;
  for (const KernelSymbol& symbol : symbols.functions()) {
    if (!symbol.name.starts_with(fixed)) continue;
    const CloneName name = split_clone_suffix(symbol.name);
    if (name.piece != Piece::cold &&
        (symbol.name == pattern || glob_matches(pattern, std::string{name.origin})))
      found.push_back(&symbol);
  }
  return found;
}

std::vector<std::string> kernel_successors(const KernelSymbols& symbols, const std::string& name) {
  // Linux 6.10 added the suffix "_noprof" to most allocators.
  std::vector<std::string> candidates = syscall_functions(name);
  candidates.push_back(name + "_noprof");
  for (const std::string_view line : kLineages) {
    const std::vector<std::string_view> lineage = words_of(line);
    if (std::ranges::count(lineage, name, unmarked) == 0) continue;
    for (const std::string_view other : lineage) candidates.push_back(unmarked(other));
  }
  std::vector<std::string> successors;
  for (const std::string& candidate : candidates) {
    if (candidate != name && std::ranges::count(successors, candidate) == 0 &&
        has_function(symbols, candidate))
      successors.push_back(candidate);
  }
  return successors;
}

bool is_tracer_function(std::string_view name) {
  return std::ranges::any_of(
      std::array{"bpf_", "__bpf_trace_", "perf_trace_", "__traceiter_", "kprobe_multi_", "fprobe_"},
      [&](const char* start) { return name.starts_with(start); });
}

std::string no_kernel_function(const KernelSymbols& symbols, const std::string& pattern) {
  if (const std::vector<std::string> successors = kernel_successors(symbols, pattern); !successors.empty()) {
    return fmt::format(fmt::runtime(is_known_inline(pattern)
                                        ? "{} exists only inlined in this kernel; its work is done by {}"
                                        : "this kernel has no function {}; its work is done by {}"),
                       pattern, listed(successors));
  }
  std::vector<std::string> names;
  names.reserve(symbols.functions().size());
  for (const KernelSymbol& symbol : symbols.functions())
    names.emplace_back(split_clone_suffix(symbol.name).origin);
  std::string literal = pattern;
  std::erase(literal, '*');
  const std::vector<std::string> near = near_matches(literal, names);
  return fmt::format(
      "no kernel function matches '{}' (one that is always inlined, or in a module that is not loaded, has "
      "no symbol){}",
      pattern, did_you_mean(near));
}

}  // namespace sonde
