#include "engine/script/probes.h"

#include <sys/syscall.h>

#include <algorithm>

#include "base/text.h"
#include "ir/records/syscall_capture.h"
#include "kernel/cpus.h"
#include "port/machine.h"

namespace sonde::script {
namespace {

using bpf::Hook;
using ir::Condition;
using ir::Input;
using ir::Int;

// These tracepoints report on other tasks or on the machine, so they count even while sonde is the running
// task.
bool includes_sonde(std::string_view tracepoint) {
  return std::ranges::any_of(
      words_of("sched_switch sched_wak sched_migrate sched_stat irq_ softirq_ timer_expire hrtimer_expire "
               "block_rq_complete block_bio_complete netif_ napi_"),
      [&](std::string_view start) { return tracepoint.starts_with(start); });
}

}  // namespace

Result<std::unique_ptr<Probes>> Probes::create(const Program& program, Environment& env,
                                               const ProbeOptions& options) {
  std::unique_ptr<Probes> made{new Probes{program, env, options}};
  Scope scope = env.target.scope();
  if (env.target.program.empty()) scope.cpus = TRY(online_cpus());
  made->gate_ = TRY(bpf::Gate::create(scope, env.kernel, made->backend_.maps, made->attachments_));
  made->state_ = TRY(SharedState::create(program, Engine::kernel, made->backend_));
  // Since Linux 6.10 a handler can switch preemption off.
  if (const Result<const Btf*> types = !program.locks.empty() ? env.kernel.types() : Error{}) {
    const std::optional<uint32_t> disable = (*types)->function_id("bpf_preempt_disable");
    const std::optional<uint32_t> enable = (*types)->function_id("bpf_preempt_enable");
    if (disable && enable) made->backend_.maps.set_preemption_switch({*disable, *enable});
  }
  ir::RecordOptions records;
  bool has_logs = false;
  for (const Handler& handler : program.handlers) {
    has_logs |= handler.site().runs_in(Engine::kernel) && handler.body.in_sonde;
    if ((handler.captures & kProgramStack) != 0) records.binaries = options.binaries;
  }
  if (has_logs)
    made->ring_ = TRY(
        bpf::RecordRing::create(made->backend_.maps, options.ring_bytes, *TRY(env.kernel.types()), records));
  return made;
}

Result<void> Probes::load(bool attaches) {
  using Kind = Site::Kind;
  attaches_ = attaches;
  std::map<std::pair<Kind, bool>, std::vector<HandlerSite>> uses;
  for (uint32_t index = 0; index < program_.handlers.size(); ++index) {
    const Handler& handler = program_.handlers[index];
    for (uint32_t site = 0; handler.engine == Engine::kernel && site < handler.sites->size(); ++site)
      uses[{handler.site().kind, handler.at_return && handler.site().kind != Kind::program}].push_back(
          {index, site});
  }
  TRY(state_.load_timer_parts(program_));
  TRY(load_tracepoints(uses[{Kind::tracepoint, false}]));
  TRY(load_samples(uses[{Kind::sample, false}]));
  for (const bool at_return : {false, true}) TRY(load_syscalls(uses[{Kind::syscall, at_return}], at_return));
  for (const bool at_return : {true, false})
    TRY(load_kernel_functions(uses[{Kind::kernel_function, at_return}], at_return));
  return load_programs(uses[{Kind::program, false}]);
}

Result<void> Probes::arm(pid_t target, std::function<void()> /*drain*/) {
  return target != 0 ? set_target(target) : Result<void>{};
}

Result<void> Probes::disarm() {
  TRY(backend_.wait_for_handlers());
  if (!placement_) return {};
  placement_->stop_attaching();
  placement_->serve();
  return {};
}

std::vector<uint32_t> Probes::handlers_of(std::span<const HandlerSite> uses) {
  std::vector<uint32_t> handlers;
  handlers.reserve(uses.size());
  for (const HandlerSite use : uses) handlers.push_back(use.handler);
  return handlers;
}

void Probes::add_place(std::vector<SiteMap>& site_maps, std::span<const HandlerSite> uses) {
  site_maps.resize(uses.size());
  for (size_t i = 0; i < uses.size(); ++i) {
    site_maps[i].handler = uses[i].handler;
    site_maps[i].sites.push_back(uses[i].site);
  }
}

Result<const bpf::Loaded*> Probes::verify(Writer& writer, Hook hook, bpf::TypedFunction function,
                                          const std::optional<bpf::ReturnLayout>& returns) {
  Result<bpf::Loaded> loaded =
      bpf::Loaded::load(writer.builder.finish(), hook, backend_.maps, function, returns);
  if (loaded) return &loaded_.emplace_back(loaded.take());
  return explained(loaded.error(), writer);
}

Error Probes::explained(const Error& refusal, const Writer& writer) const {
  if (refusal.os_code != 0 || !writer.first_handler) return refusal;
  return error_at(program_.handlers[*writer.first_handler].at,
                  "{}; do less in this probe, and more in a timer or at the end", refusal.message);
}

Result<void> Probes::refused(HandlerSite use, std::string_view why) {
  const Site& site = site_of(use);
  const Handler& handler = program_.handlers[use.handler];
  if (site.is_named_outright || (handler.sites->size() == 1 && site.kind != Site::Kind::kernel_function))
    return error_at(handler.at, "{}: {}", site.point, why);
  skipped_.insert(site.function.empty() ? site.name : site.function);
  return {};
}

Result<void> Probes::load_tracepoints(std::span<const HandlerSite> uses) {
  std::map<std::string, std::vector<HandlerSite>> by_name;
  for (const HandlerSite use : uses) by_name[site_of(use).name].push_back(use);
  for (const auto& [name, here] : by_name) {
    Writer writer{*this};
    writer.check_task(includes_sonde(name));
    for (const HandlerSite use : here) writer.add(use.handler, use.site);
    const bpf::Loaded& loaded = *TRY(verify(writer, Hook::raw_tracepoint));
    if (!attaches_) continue;
    const Result<void> attached = attachments_.to_raw_tracepoint(loaded, name.c_str());
    if (!attached) TRY(refused(here.front(), attached.error().message));
  }
  return {};
}

Result<void> Probes::load_samples(std::span<const HandlerSite> uses) {
  for (const HandlerSite use : uses) {
    Writer writer{*this};
    writer.check_task(true);
    writer.add(use.handler, use.site);
    const bpf::Loaded& loaded = *TRY(verify(writer, Hook::perf_event));
    if (!attaches_) continue;
    const Result<void> attached =
        attachments_.to_perf_event(loaded, *site_of(use).event, TRY(online_cpus()), 0);
    if (!attached) TRY(refused(use, attached.error().message));
  }
  return {};
}

// Each of these programs runs at every system call, so handlers are packed into as few as the kernel's limits
// allow.
Result<void> Probes::load_syscalls(std::span<const HandlerSite> uses, bool at_return) {
  constexpr size_t kMostNodes = 800;
  if (uses.empty()) return {};
  const size_t numbers = syscalls().back().number + 2;
  std::vector<std::vector<SiteMap>> programs;
  size_t nodes = kMostNodes;
  for (const HandlerSite use : uses) {
    if (use.site == 0) {
      const size_t more = program_.handlers[use.handler].nodes.size();
      nodes += more;
      if (nodes > kMostNodes) {
        programs.emplace_back();
        nodes = more;
      }
      programs.back().push_back({use.handler, std::vector<int64_t>(numbers, -1)});
    }
    programs.back().back().sites[static_cast<size_t>(site_of(use).number)] = use.site;
  }
  const bpf::TaskHooks hooks = TRY(bpf::TaskHooks::choose(env_.kernel));
  for (const std::vector<SiteMap>& site_maps : programs) {
    Writer writer{*this};
    ir::Builder& builder = writer.builder;
    std::vector<int64_t> wanted(numbers);
    for (const SiteMap& site_map : site_maps) {
      for (size_t number = 0; number < numbers; ++number) wanted[number] |= site_map.sites[number] >= 0;
    }
    const Int number =
        builder.variable(at_return ? builder.input(Input::machine_register, kSyscallNumberRegister)
                                   : builder.input(Input::word, 1));
    // rt_sigreturn overwrites its own number with -1.
    if (at_return) builder.when(number, Condition::equal, -1, [&] { builder.set(number, SYS_rt_sigreturn); });
    builder.branch(builder.table_word(wanted, number), Condition::equal, 0, builder.end());
    if (!at_return && wanted[SYS_execve] != 0)
      writer.is_exec = builder.test(number, Condition::equal, SYS_execve);
    writer.check_task();
    builder.branch(gate_->write_is_foreign_call(builder), Condition::not_equal, 0, builder.end());
    if (program_.engines.contains(Engine::hooks))
      builder.branch(ir::write_is_sondes_call(builder), Condition::not_equal, 0, builder.end());
    for (const SiteMap& site_map : site_maps) {
      const Handler& handler = program_.handlers[site_map.handler];
      const ir::Label past = builder.label();
      const bool is_single = handler.sites->size() == 1;
      const Int site = is_single ? 0 : builder.table_word(site_map.sites, number);
      if (is_single) {
        builder.branch(number, Condition::not_equal, handler.site().number, past);
      } else {
        builder.branch(site, Condition::less, 0, past);
      }
      for (const int64_t fork : {port::kForkCall, port::kVforkCall, long{SYS_clone}, long{SYS_clone3}}) {
        if (at_return && handler.site().skips_new_tasks && site_map.sites[static_cast<size_t>(fork)] >= 0)
          builder.branch((number ^ fork) | builder.input(Input::word, 1), Condition::equal, 0, past);
      }
      writer.add(site_map.handler, site);
      builder.place(past);
    }
    const bool sees_exec = (wanted[SYS_execve] | wanted[SYS_execveat]) != 0;
    const Result<void> added = hooks.add({builder.finish(), at_return, sees_exec}, backend_.maps,
                                         attaches_ ? &attachments_ : nullptr, loaded_);
    if (!added) return explained(added.error(), writer);
  }
  return {};
}

std::vector<std::string> Probes::shortfalls() const {
  std::vector<std::string> all;
  uint64_t missed = attachments_.misses() + gate_->misses();
  for (const bpf::Loaded& loaded : loaded_) missed += loaded.misses();
  if (!skipped_.empty())
    all.push_back(fmt::format("{} cannot be probed safely, and {} left out: {}",
                              counted(skipped_.size(), "site"), skipped_.size() == 1 ? "was" : "were",
                              listed(std::vector(skipped_.begin(), skipped_.end()), 8)));
  if (missed != 0) all.push_back(describe_loss(Loss::missed_hits, missed));
  if (const auto skipped = static_cast<uint64_t>(state_.control(kSkipped)); skipped != 0)
    all.push_back(fmt::format(
        "{} skipped, because another that uses the same globals had been interrupted or held up. -p2 shows "
        "which handlers take a lock; those that only add to globals need none.",
        counted(skipped, "handler was", "handlers were")));
  if (const uint64_t lost = ring_ ? ring_->losses().count(Loss::lost_events) : 0; lost != 0)
    all.push_back(describe_lost_logs(lost));
  if (const auto jumps = static_cast<uint64_t>(state_.control(kTailJumps)); jumps != 0)
    all.push_back(
        fmt::format("{} ended by jumping to another function. A .return handler ran at the jump, unless it "
                    "needs the result. "
                    "Building with -fno-optimize-sibling-calls avoids this.",
                    counted(jumps, "call")));
  if (!placement_) return all;
  const Losses late = placement_->losses();
  if (const uint64_t children = late.count(Loss::late_processes); children != 0)
    all.push_back(
        fmt::format("{} of the target had probes only once running, in a file that other processes use too, "
                    "so calls may be missing. "
                    "Without -c or -x, every process has them from its start.",
                    counted(children, "child", "children")));
  for (const std::string& note : placement_->notes()) all.push_back(note + "; calls may be missing");
  return all;
}

}  // namespace sonde::script
