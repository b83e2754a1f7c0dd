// Raw tracepoints are the cheapest hooks for system calls. But the newest kernels may preempt a handler
// there, and skip it on that CPU for as long as it lies preempted, which can lose most of a busy program's
// calls. On such kernels the handlers are attached through perf events, where they cannot be preempted.
//
// Those kernels also let a prefault program (ir/prefault.h) sleep at a raw tracepoint. Where none can run, a
// handler that finds a page missing at a call's start is *deferred* until the kernel has read that page
// itself: to the call's end, or the middle of an exec. It then runs with the caller's saved registers, and
// with the time of the start.
#include "engine/bpf/task_hooks.h"

#include <bpf/bpf.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>

#include "ir/builder.h"
#include "ir/prefault.h"
#include "kernel/private_mount.h"
#include "symbols/code/calling_convention.h"

namespace sonde::bpf {
namespace {

constexpr const char* kThreadEnd = "sched_process_exit";

// Tries loading a sleepable program. The kernels that accept one also preempt the tracepoint's handlers.
bool may_sleep_at(uint32_t tracepoint) {
  const std::array<bpf_insn, 2> nothing{
      {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}}};
  bpf_prog_load_opts options{sizeof options};
  options.expected_attach_type = BPF_TRACE_RAW_TP;
  options.attach_btf_id = tracepoint;
  options.prog_flags = BPF_F_SLEEPABLE;
  return static_cast<bool>(Fd{bpf_prog_load(BPF_PROG_TYPE_TRACING, "trial", "Dual MIT/GPL", nothing.data(),
                                            nothing.size(), &options)});
}

// Lockdown hides debugfs. Then only the kernel's command line tells the mode, and it misses later changes.
bool is_known_not_to_preempt() {
  const Fd debugfs = mount_privately("debugfs");
  const Result<std::string> current = read_file(proc_path(debugfs) + "/sched/preempt");
  const Result<std::string> text = current ? current : read_file("/proc/cmdline");
  return text && std::ranges::any_of(std::array{"none", "voluntary"}, [&](const char* mode) {
           return text->find(current ? fmt::format("({})", mode) : fmt::format("preempt={}", mode)) !=
                  std::string::npos;
         });
}

Result<TaskHooks> as_events(RunningKernel& kernel) {
  const Tracefs& tracefs = *TRY(kernel.tracefs());
  const uint64_t entry = TRY(tracefs.id_of({"raw_syscalls", "sys_enter"}));
  const uint64_t exit = TRY(tracefs.id_of({"raw_syscalls", "sys_exit"}));
  const uint64_t end = TRY(tracefs.id_of({"sched", kThreadEnd}));
  return TaskHooks{{Hook::system_call_entry_event, {}, entry},
                   {Hook::system_call_exit_event, {}, exit},
                   {Hook::tracepoint, {}, end}};
}

std::optional<TaskHook> hook_within_exec(const Btf& types) {
  if (types.typedef_id("btf_trace_sched_prepare_exec")) return TaskHook::raw("sched_prepare_exec");
  const std::optional<uint32_t> function = types.function_id("begin_new_exec");
  return function ? std::optional{TaskHook{Hook::function_entry, {*function}}} : std::nullopt;
}

// Builds the code that notes a deferred call and its time. A call that has no later hook is not deferred.
ir::Program deferral_program(const ir::Table& waiting, bool can_wait_in_exec) {
  ir::Builder builder;
  const ir::Int number = builder.input(ir::Input::word, 1);
  std::vector<int64_t> cannot_wait{SYS_exit, SYS_exit_group, SYS_rt_sigreturn};
  if (!can_wait_in_exec) cannot_wait.insert(cannot_wait.end(), {SYS_execve, SYS_execveat});
  for (const int64_t call : cannot_wait) builder.branch(number, ir::Condition::equal, call, builder.end());
  const ir::Row row =
      builder.insert(waiting, std::array<ir::Part, 1>{builder.input(ir::Input::task)}, builder.end());
  builder.store(row, 0, builder.input(ir::Input::time));
  return builder.finish();
}

// Builds the handler that runs later for a deferred call. It reads the saved user registers instead.
ir::Program resumed_handler(const ir::Program& handler, const ir::Table& waiting) {
  using ir::Input;
  ir::Builder builder;
  const std::array<ir::Part, 1> task{builder.input(Input::task)};
  const ir::Int start = builder.load(builder.find(waiting, task, builder.end()), 0);
  builder.erase(waiting, task);
  ir::Program whole = ir::after_prologue(builder.finish(), handler);
  for (ir::Instruction& one : whole.instructions) {
    if (one.op != ir::Op::input) continue;
    const auto input = static_cast<Input>(one.detail);
    if (input == Input::time) one = {.op = ir::Op::move, .to = one.to, .a = {start.index(), 0, true}};
    if (input == Input::word) one.a.value = kSyscallNumberRegister;
    if (input == Input::word || input == Input::machine_register)
      one.detail = static_cast<uint8_t>(Input::program_register);
  }
  return whole;
}

Result<void> add_at(const TaskHook& site, const ir::Program& program, const Maps& maps,
                    Attachments* attachments, std::deque<Loaded>& loaded) {
  Loaded handler = TRY(Loaded::load(program, site.hook, maps, site.tracepoint));
  if (attachments != nullptr) TRY(site.attach(handler, *attachments));
  loaded.push_back(std::move(handler));
  return {};
}

Result<void> add_with_deferral(const TaskHooks& hooks, const TaskHooks::CallHandler& handler, Maps& maps,
                               Attachments& attachments, std::deque<Loaded>& loaded) {
  constexpr uint32_t kMostWaiting = 1024;
  const ir::Table waiting =
      TRY(maps.add({.name = "put_off", .kind = ir::Table::Kind::hash, .capacity = kMostWaiting}));
  const ir::Program resumed = resumed_handler(handler.program, waiting);
  TRY(add_at(hooks.call_end, resumed, maps, &attachments, loaded));
  const bool can_wait_in_exec = handler.sees_exec && hooks.within_exec &&
                                add_at(*hooks.within_exec, resumed, maps, &attachments, loaded);
  const std::optional<ir::Program> first =
      ir::unless_page_is_missing(handler.program, deferral_program(waiting, can_wait_in_exec));
  INVARIANT(first);
  return add_at(hooks.call_start, *first, maps, &attachments, loaded);
}

}  // namespace

Result<void> TaskHooks::add(const CallHandler& handler, Maps& maps, Attachments* attachments,
                            std::deque<Loaded>& loaded) const {
  if (attachments != nullptr && can_sleep) {
    // A tracepoint runs its programs in the order of attachment. The link keeps the prefault program loaded.
    const std::optional<Loaded> prefault = Loaded::load_prefault_program(
        handler.program, Hook::system_call, maps, system_call(handler.at_end).tracepoint);
    if (prefault) TRY(attachments->to_raw_tracepoint(*prefault, nullptr));
  } else if (attachments != nullptr && !handler.at_end && ir::prefault_program_of(handler.program)) {
    // With the check for missing pages, a handler may be too large for the kernel. It is then loaded without.
    if (add_with_deferral(*this, handler, maps, *attachments, loaded)) return {};
  }
  return add_at(system_call(handler.at_end), handler.program, maps, attachments, loaded);
}

Result<TaskHooks> TaskHooks::choose(RunningKernel& kernel) {
  const Btf& types = *TRY(kernel.types());
  const std::optional<uint32_t> entry = types.typedef_id("btf_trace_sys_enter");
  const std::optional<uint32_t> exit = types.typedef_id("btf_trace_sys_exit");
  if (!entry || !exit) return Error{"this kernel has no tracepoints on system calls", ENOSYS};
  TaskHooks hooks{{Hook::system_call, {*entry}}, {Hook::system_call, {*exit}}, TaskHook::raw(kThreadEnd)};
  // Before Linux 6.3 the verifier accepts a sleepable program anywhere, so sched_switch serves as a control.
  const std::optional<uint32_t> atomic = types.typedef_id("btf_trace_sched_switch");
  const bool may_sleep = may_sleep_at(*entry) && atomic && !may_sleep_at(*atomic);
  // Without tracefs the raw tracepoints stay, and skipped calls are at least counted.
  if (Result<TaskHooks> events = may_sleep && !is_known_not_to_preempt() ? as_events(kernel) : Error{})
    hooks = events.take();
  // A tracepoint runs all its perf events at one point in its order, which may precede a prefault program.
  hooks.can_sleep = may_sleep && hooks.call_start.event == 0;
  hooks.within_exec = hook_within_exec(types);
  return hooks;
}

Result<void> TaskHook::attach(const Loaded& handler, Attachments& attachments) const {
  if (hook == Hook::function_entry) return attachments.to_typed_function(handler, hook, 0);
  return event == 0 ? attachments.to_raw_tracepoint(handler, raw_name)
                    : attachments.to_tracepoint(handler, event, 0);
}

}  // namespace sonde::bpf
