// The kernel's functions, tracepoints and watched data.
#include <linux/hw_breakpoint.h>

#include <algorithm>

#include "base/text.h"
#include "kernel/perf/perf_event.h"
#include "kernel/rights.h"
#include "probe/events.h"
#include "probe/kernel_functions.h"
#include "script/sites/site.h"

namespace sonde::script {
namespace {

using Kind = Site::Kind;

constexpr std::string_view kIterator = "__traceiter_";

// The functions that the kernel makes for a tracepoint take its arguments after one of their own.
Signature tracepoint_signature(RunningKernel& kernel, const std::string& name, const std::string& module) {
  Signature signature;
  const Result<const Btf*> types = kernel.types(module);
  if (!types) return {{}, {}, types.error().message};
  for (const char* prefix : {"__probestub_", "__traceiter_", "__bpf_trace_"}) {
    for (const Type& prototype : (*types)->functions(prefix + name)) {
      const std::vector<Member> parameters = prototype.members();
      for (size_t i = 1; i < parameters.size(); ++i) {
        signature.variables.push_back({std::string{parameters[i].name}, parameters[i].type,
                                       Place{Place::Base::in_register, kFirstWordRegister + i - 1}, true});
      }
      return signature;
    }
  }
  return {{}, {}, "BTF does not describe the tracepoint's arguments"};
}

Site tracepoint_site(RunningKernel& kernel, const std::string& name, const std::string& module) {
  Site site{Kind::tracepoint, fmt::format("kernel.trace(\"{}\")", name)};
  site.name = name;
  site.provider = module;
  site.signature = [&kernel, name, module] { return tracepoint_signature(kernel, name, module); };
  return site;
}

// A null `module` means any.
Result<Found> find_tracepoints(const std::string& spelled, const std::string* module, RunningKernel& kernel) {
  const size_t colon = spelled.find(':');
  const std::string pattern = spelled.substr(colon + 1);
  // An exact name is looked up in BTF, since reading the kernel's symbols would take longer than all the
  // rest.
  if (module == nullptr && TRY(kernel.types())->typedef_id("btf_trace_" + pattern))
    return Found{{tracepoint_site(kernel, pattern, {})}};
  std::vector<Tracepoint> in_system;
  if (colon != std::string::npos)
    in_system = TRY(match_tracepoints(kernel, spelled.substr(0, colon), pattern));
  Found found;
  std::vector<std::string> names;
  for (const KernelSymbol& symbol : TRY(kernel.symbols())->functions()) {
    if (!symbol.name.starts_with(kIterator) || symbol.name.find('.') != std::string_view::npos) continue;
    const std::string& name = names.emplace_back(symbol.name.substr(kIterator.size()));
    if (glob_matches(pattern, name) &&
        (module == nullptr || glob_matches(*module, std::string{symbol.module})) &&
        (colon == std::string::npos || std::ranges::count(in_system, name, &Tracepoint::name) > 0))
      found.sites.push_back(tracepoint_site(kernel, name, std::string{symbol.module}));
  }
  if (!found.sites.empty()) return found;
  if (pattern.starts_with("sys_enter_") || pattern.starts_with("sys_exit_"))
    return error("a system call's own event is no tracepoint; probe syscall.{}",
                 pattern.substr(pattern.find('_', 4) + 1));
  return error("this kernel has no such tracepoint{}", did_you_mean(near_matches(pattern, names)));
}

Result<Found> find_functions(const std::string& spelled, PointReader rest, const std::string* module,
                             bool is_bare, Environment& env) {
  const bool on_return = rest.skip("return");
  const bool is_call = !on_return && rest.skip("call");
  if (rest.skip("inline"))
    return error("the kernel's inlined functions have no entry to probe; probe a caller");
  if (on_return) rest.number("maxactive");
  TRY(rest.finish("call or return"));
  const std::string pattern = spelled.substr(0, spelled.find('@'));
  if (pattern != spelled && has_wildcard(pattern))
    return error("BTF does not tell a function's source file; choose by name, as in \"vfs_*\", or by module");
  const KernelSymbols& symbols = *TRY(env.kernel.symbols());
  std::vector<const KernelSymbol*> matches = match_kernel_functions(symbols, pattern);
  if (matches.empty()) return Error{no_kernel_function(symbols, pattern)};
  const std::string elsewhere{matches.front()->module};
  // A named function is found wherever this kernel's build has put it.
  std::erase_if(matches, [&](const KernelSymbol* symbol) {
    return module != nullptr ? symbol->module.empty() || !glob_matches(*module, std::string{symbol->module})
                             : !is_bare && has_wildcard(pattern) && !symbol->module.empty();
  });
  if (matches.empty())
    return error("there is no such function there, but one in {}",
                 elsewhere.empty() ? "the kernel itself" : "the module " + elsewhere);
  std::set<std::string_view> with_heads;
  for (const KernelSymbol* symbol : matches) {
    const CloneName name = split_clone_suffix(symbol->name);
    if (name.piece == Piece::whole) with_heads.insert(name.origin);
  }
  Found found;
  std::set<uint64_t> addresses;
  for (const KernelSymbol* symbol : matches) {
    const CloneName name = split_clone_suffix(symbol->name);
    if (name.piece == Piece::part && with_heads.contains(name.origin)) continue;
    if (symbol->address != 0 && !addresses.insert(symbol->address).second) continue;
    Site& site = found.sites.emplace_back(Site{Kind::kernel_function});
    std::string family = symbol->module.empty() ? "kernel" : fmt::format("module(\"{}\")", symbol->module);
    if (is_bare) family = "kprobe";
    site.point = fmt::format("{}.function(\"{}\")", family, name.origin);
    if (on_return) site.point += ".return";
    if (is_call) site.point += ".call";
    site.function = name.origin;
    site.symbol = symbol;
    site.provider = symbol->module;
    site.number = static_cast<int64_t>(symbol->address);
    site.on_return = on_return;
    site.is_named_outright = !has_wildcard(pattern);
    site.signature = [&env, symbol] { return env.signatures.of(*symbol); };
  }
  return found;
}

Result<Found> find_data(const Point& point, PointReader rest) {
  const std::string* name = rest.text("data");
  const int64_t* address = name == nullptr ? rest.number("data") : nullptr;
  if (name == nullptr && address == nullptr)
    return rest.mismatch(R"(function("NAME"), trace("NAME") or data(ADDRESS))");
  const int64_t* length = rest.number("length");
  const bool writes = rest.skip("write");
  if (!writes && !rest.skip("rw")) return rest.mismatch("length(N), write or rw");
  TRY(rest.finish(""));
  perf_event_attr attributes = attributes_for(PERF_TYPE_BREAKPOINT, 0);
  attributes.bp_type = writes ? HW_BREAKPOINT_W : HW_BREAKPOINT_RW;
  attributes.bp_addr = name != nullptr ? TRY(kernel_address_of(*name)) : static_cast<uint64_t>(*address);
  attributes.bp_len = length != nullptr ? static_cast<uint64_t>(*length) : 1;
  Site site{Kind::sample, point.text()};
  site.event = std::make_shared<perf_event_attr>(attributes);
  return Found{{std::move(site)}};
}

}  // namespace

Result<uint64_t> kernel_address_of(const std::string& name) {
  const KernelSymbols symbols{TRY(read_file("/proc/kallsyms")), KernelSymbols::Keep::everything};
  const std::vector<const KernelSymbol*> found = symbols.named(name);
  if (found.empty()) return error("the kernel has no symbol {}", name);
  if (!symbols.has_addresses()) return Error{why_addresses_are_hidden()};
  return found.front()->address;
}

Result<Found> find_kernel_sites(const Point& point, Environment& env) {
  PointReader rest{point};
  if (rest.skip("__new_task")) {
    Site site = tracepoint_site(env.kernel, "sched_process_fork", {});
    site.is_of_new_task = true;
    return Found{{std::move(site)}};
  }
  const bool is_bare = rest.skip("kprobe");
  const bool is_kernel = !is_bare && rest.skip("kernel");
  const std::string* module = is_kernel ? nullptr : rest.text("module");
  if (!is_bare && !is_kernel && module == nullptr) return error("name the module, as in module(\"ext4\")");
  if (const std::string* name = rest.text("function"))
    return find_functions(*name, rest, module, is_bare, env);
  if (const std::string* name = rest.text("trace")) {
    TRY(rest.finish(""));
    return find_tracepoints(*name, module, env.kernel);
  }
  if (rest.text("statement") != nullptr || rest.number("statement") != nullptr)
    return error("BTF does not tell the kernel's lines; probe the function, or a tracepoint in it");
  return find_data(point, rest);
}

}  // namespace sonde::script
