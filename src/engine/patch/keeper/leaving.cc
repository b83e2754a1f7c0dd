#include "engine/patch/keeper/leaving.h"

#include <set>
#include <thread>

#include "port/agent_offsets.h"

namespace sonde::patch {

using agent::Residence;

constexpr std::chrono::milliseconds kPatienceForThreads{300};
constexpr std::chrono::milliseconds kPatienceForHooks{300};

Leaving::Leaving(InjectedAgent agent) : agent_(std::move(agent)), process_(agent_.pid()) {
  process_.set_finisher(agent_.finisher());
}

Result<Residence> Leaving::advance() {
  if (TRY(agent_.control()).residence == Residence::retired) return Residence::retired;
  // The running process may unload a plan as it is being read. It is then read again, below.
  if (Result<PatchedCode> code = code_ ? Error{} : PatchedCode::read(agent_)) code_ = code.take();
  const Result<std::vector<CodeMapping>> mappings = all_mappings(agent_.pid());
  TRY(process_.stop_all(deadline_in(kPatienceForThreads)));
  Result<Residence> reached = advance_while_stopped(mappings ? *mappings : std::span<const CodeMapping>{});
  process_.release();
  return reached;
}

// This includes a signal handler that has interrupted a hook, unless the handler is waiting.
Result<bool> Leaving::is_running_hook(TracedThread& thread, std::span<const CodeMapping> mappings) const {
  if (thread.registers().pc() == agent_.base() + agent_.image().after_system_call) return true;
  if (thread.registers().was_waiting()) return false;
  bool is_inside = false;
  TRY(ThreadPlaces{agent_, thread, mappings}.for_each_point([&](const ResumePoint& point) {
    if (point.is_in_system_call) return;
    is_inside |= agent_.contains(point.pc) || is_thunk(point.pc);
    // A thread that stands at a moved instruction will be put back at the original.
    if (code_)
      is_inside |= code_->is_in_stub(point.is_in_signal_frame ? point.pc : code_->out_of_stub(point.pc));
  }));
  return is_inside;
}

// Once the code is restored, nothing tells an unwinder about the hooks, and a signal such as pthread_cancel's
// may start one anywhere. So the threads that are in hooks first run on for a moment, while the others stand.
// Returns false if the process should rather be stopped again later.
Result<bool> Leaving::run_out_of_hooks(std::span<const CodeMapping> mappings) {
  if (!end_of_patience_for_hooks_) end_of_patience_for_hooks_ = deadline_in(kPatienceForHooks);
  if (has_passed(*end_of_patience_for_hooks_)) return true;
  std::set<pid_t> are_out;
  for (const Deadline end_of_turn = deadline_in(std::chrono::milliseconds{3});;) {
    std::vector<TracedThread*> inside;
    for (TracedThread& thread : process_.threads()) {
      if (!are_out.contains(thread.id()) && TRY(is_running_hook(thread, mappings))) {
        inside.push_back(&thread);
      } else {
        are_out.insert(thread.id());
      }
    }
    if (inside.empty()) return true;
    for (TracedThread* thread : inside) process_.resume(*thread);
    std::this_thread::sleep_for(std::chrono::microseconds{20});
    TRY(process_.stop_all(deadline_in(kPatienceForThreads)));
    // If a thread was slow to stop, those that were out have run meanwhile.
    if (has_passed(end_of_turn)) return false;
  }
}

Result<Residence> Leaving::advance_while_stopped(std::span<const CodeMapping> mappings) {
  if (TRY(agent_.control()).residence == Residence::in_use && !TRY(run_out_of_hooks(mappings)))
    return Residence::in_use;
  const agent::Control control = TRY(agent_.control());
  if (control.residence == Residence::retired) return Residence::retired;
  std::vector<ThreadPlaces> threads;
  for (TracedThread& thread : process_.threads()) {
    if (control.residence == Residence::in_use || thread.registers().spare_base() != 0)
      threads.emplace_back(agent_, thread, mappings);
  }
  // A forked child may have inherited the count from a thread that it lacks.
  for (ThreadPlaces& places : threads) {
    if (control.residence == Residence::in_use && control.delicate_steps != 0 && TRY(is_in_agent(places)))
      return Residence::in_use;
  }
  if (!code_ || !code_->is_current()) code_ = TRY(PatchedCode::read(agent_));
  if (control.residence == Residence::in_use) {
    TRY(unhook(threads));
    end_of_patience_for_handlers_ = deadline_in(kPatienceForHooks);
  }
  bool are_all_out = true;
  for (ThreadPlaces& places : threads) are_all_out &= TRY(let_go_of(places, control.vdso));
  if (!are_all_out) return Residence::unhooked;
  // Unmapping takes a while, so it gets a pause of its own. A thread that ran meanwhile could fork, and its
  // child would have half an agent.
  process_.release();
  std::this_thread::sleep_for(std::chrono::microseconds{500});
  TRY(process_.stop_all(deadline_in(kPatienceForThreads)));
  TRY(agent_.carry_out(process_.threads().front(), agent::Order::retire));
  return Residence::retired;
}

Result<void> Leaving::unhook(std::vector<ThreadPlaces>& threads) const {
  const AgentImage& image = agent_.image();
  const Bytes skip = image.elf.bytes_at(image.skip_thunk).first(image.skip_thunk_end - image.skip_thunk);
  TRY(agent_.memory().write_bytes(agent_.base() + image.take_thunk, skip.data(), skip.size()));
  const uint64_t mapped_thunks = uint64_t{TRY(agent_.control()).thunks.blocks_mapped} * THUNK_TEMPLATE_SIZE;
  for (ThreadPlaces& places : threads) TRY(remove_thunks(places, mapped_thunks));
  TRY(code_->undo());
  TRY(agent_.set_residence(Residence::unhooked));
  return agent_.carry_out(threads.front().thread(), agent::Order::release_calls);
}

// A thread that is on its way to a thunk has popped its return address, and the thunk would replace that. It
// is taken back a step, to the instruction that now skips the thunk.
Result<void> Leaving::remove_thunks(ThreadPlaces& places, uint64_t mapped_size) const {
  const uint64_t thunks = agent_.base() + agent_.image().thunks;
  const auto is_in_thunk_at = [&](uint64_t address, uint64_t offset) {
    return address - thunks < mapped_size && address % THUNK_SIZE == offset;
  };
  TRY(places.for_each_point([&](ResumePoint& point) {
    if (point.pc != agent_.base() + agent_.image().jump_to_thunk && !is_in_thunk_at(point.pc, 0)) return;
    point.pc = agent_.base() + agent_.image().take_thunk;
    point.sp -= sizeof(uint64_t);
  }));
  return places.replace_words([&](uint64_t word) {
    if (!is_in_thunk_at(word, THUNK_RETURN)) return word;
    const Result<uint64_t> real = agent_.memory().read<uint64_t>(word - THUNK_RETURN + THUNK_AREA_SIZE);
    return real && *real != 0 ? *real : word;
  });
}

// A thread that is in a system call of the program's own is only finishing a transfer, which needs nothing
// that is to be unmapped.
Result<bool> Leaving::is_in_agent(ThreadPlaces& places) const {
  bool is_inside = false;
  TRY(places.for_each_point([&](const ResumePoint& point) {
    const bool is_transfer =
        point.is_in_system_call && point.pc != agent_.base() + agent_.image().after_system_call;
    is_inside |= agent_.contains(point.pc) && !is_transfer;
  }));
  return is_inside;
}

bool Leaving::is_thunk(uint64_t address) const {
  return address - (agent_.base() + agent_.image().thunks) < THUNK_AREA_SIZE;
}

// A process may have been refused because it uses the spare base register itself.
bool Leaving::is_agents(uint64_t spare_base) const {
  const Result<uint64_t> self = agent_.memory().read<uint64_t>(spare_base + THREAD_SELF);
  return agent_.contains(spare_base) || (self && *self == spare_base);
}

// Returns whether the thread is out of all hooks. It cannot get back into one, so its spare base is cleared.
Result<bool> Leaving::let_go_of(ThreadPlaces& places, uint64_t vdso) const {
  constexpr uint64_t kVdsoSize = 16 << 10;
  port::ThreadRegisters& registers = places.thread().registers();
  bool is_out = true;
  TRY(places.replace_transfer_return(
      [&](uint64_t address) { return code_->out_of_stub_after_call(address); }));
  // A signal handler that is running may be unwinding through a stub, by the table in its plan.
  const bool awaits_handlers = !registers.was_waiting() && !has_passed(end_of_patience_for_handlers_);
  TRY(places.for_each_point([&](ResumePoint& point) {
    if (point.is_in_system_call) {
      point.pc = code_->out_of_stub_after_call(point.pc);
    } else if (!point.is_in_signal_frame || !awaits_handlers) {
      point.pc = code_->out_of_stub(point.pc);
    }
    // The agent may have sent a goroutine that is being resumed to a stub.
    is_out &= !code_->is_in_stub(point.pc) && !code_->is_resuming_goroutine(point.pc);
    // The only code that the agent calls outside itself is the vDSO's and, as it calibrates, a thunk.
    if (point.pc - vdso < kVdsoSize || is_thunk(point.pc)) is_out &= !places.may_be_called_by_agent(point);
  }));
  is_out &= !TRY(is_in_agent(places));
  if (is_out && is_agents(registers.spare_base())) registers.set_spare_base(0);
  return is_out;
}

}  // namespace sonde::patch
