#include "engine/patch/keeper/joining.h"

#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/text.h"
#include "target/code/code_census.h"
#include "target/process.h"

namespace sonde::patch {
namespace {

using namespace std::chrono_literals;

constexpr auto kTurn = 3ms;  // No more work is begun once a thread has been held for this long.
constexpr auto kRest = 1ms;  // The process is left alone for this long between turns.
constexpr auto kPatienceToStop = 5s;

Result<void> check_processor() {
  if ((::getauxval(AT_HWCAP2) & port::kHasSpareBase) != 0) return {};
  return error("the processor or the kernel lacks FSGSBASE, by which injected hooks find their thread");
}

// The agent's tables grow, so the program must have far more to spare than the agent takes at first.
Result<void> check_memory_limits(pid_t pid) {
  const std::string folder = live_folder(pid);
  const std::string limits = read_setting(folder + "/limits").value_or("");
  const std::string status = read_setting(folder + "/status").value_or("");
  const auto is_tight = [&](std::string_view limit, std::string_view used, uint64_t needed) {
    return number_in(limits, limit, 10, UINT64_MAX) < number_in(status, used) * 1024 + needed;
  };
  if (is_tight("Max address space", "VmSize:", 64 << 20))
    return error("it is within 64 MiB of its limit on address space (ulimit -v)");
  if (is_tight("Max data size", "VmData:", 16 << 20))
    return error("it is within 16 MiB of its limit on data (ulimit -d)");
  return {};
}

// Another process could run the patched code without having been stopped. A vfork child soon stops sharing.
Result<void> check_sole_user_of_memory(pid_t pid) {
  std::vector<pid_t> relatives = descendants_of(pid);
  for (const pid_t ancestor : ancestors_of(pid)) relatives.push_back(ancestor);
  for (const pid_t other : relatives) {
    for (const Deadline limit = deadline_in(1s); share_memory(pid, other);
         std::this_thread::sleep_for(kRest)) {
      if (has_passed(limit)) return error("it shares its memory with process {}", other);
    }
  }
  return {};
}

}  // namespace

Result<void> Joining::examine() {
  TRY(check_processor());
  program_ = TRY(StartedProgram::read(pid_, TRY(RemoteMemory::open(pid_))));
  TRY(find_retired_agent());
  for (const pid_t tid : thread_ids_of(pid_)) TRY(sandbox_.must_read(tid));
  TRY(check_memory_limits(pid_));
  return check_sole_user_of_memory(pid_);
}

// Returns zero if there is none of this build.
Result<uint64_t> Joining::find_retired_agent() const {
  const std::vector<CodeMapping> mappings = TRY(all_mappings(pid_));
  if (has_agent(mappings)) return Error{"it is hooked by another sonde; wait for that to end", EALREADY};
  for (const CodeMapping& first_page : InjectedAgent::find_all(mappings)) {
    const Result<InjectedAgent> agent = InjectedAgent::at(image_, pid_, first_page.start);
    if (agent && TRY(agent->control()).residence == agent::Residence::retired) return first_page.start;
  }
  return uint64_t{0};
}

// A thread that ran while the agent works could fork, and its child would have half of that work. So all
// stand.
Result<void> Joining::begin_turn() {
  TRY(process_.stop_all(deadline_in(kPatienceToStop)));
  end_of_turn_ = deadline_in(kTurn);
  const RemoteMemory& memory = agent_->memory();
  loaded_ = program_.is_unloading(memory) ? std::vector<LinkedObject>{} : program_.objects(memory);
  return {};
}

Result<void> Joining::start_loaded(const InjectedAgent& agent) {
  TRY(process_.stop_all(deadline_in(kPatienceToStop)));
  for (const TracedThread& thread : process_.threads()) TRY(sandbox_.add(thread));
  return agent.start(process_.threads().front(), run_, program_, sandbox_);
}

// Another sonde may be joining too, so the look for its agent is repeated while a thread is held.
Result<void> Joining::start_agent() {
  // Letting go of a thread cuts its transfer short, and a sandbox may yet forbid the agent that would finish
  // it.
  const bool takes_all = !TRY(sandbox_.must_read(live_thread(pid_)));
  TracedThread& thread = *TRY(process_.stop_one(takes_all, deadline_in(kPatienceToStop)));
  const pid_t first = thread.id();
  const uint64_t retired = TRY(find_retired_agent());
  program_ = TRY(StartedProgram::read(pid_, TRY(RemoteMemory::open(pid_))));
  TRY(sandbox_.add(thread));
  InjectedAgent agent = TRY(InjectedAgent::load(image_, pid_, thread, program_, sandbox_, retired));
  process_.set_finisher(agent.finisher());
  // Only now may threads run on while a slow one is awaited, since their transfers can be finished.
  Result<void> started = start_loaded(agent);
  const bool is_still_borrowed = !process_.threads().empty() && process_.threads().front().id() == first &&
                                 process_.threads().front().state() == TracedThread::State::stopped;
  // An agent that has not marked its place could never be found again. It stays only to finish a transfer.
  const auto is_its_mark = [&](const CodeMapping& first_page) { return first_page.start == agent.base(); };
  if (started || std::ranges::any_of(InjectedAgent::find_all(TRY(all_mappings(pid_))), is_its_mark) ||
      process_.needs_finisher() || !is_still_borrowed) {
    agent_ = std::move(agent);
  } else {
    agent.unload(process_.threads().front(), program_, sandbox_);
    process_.set_finisher({});
  }
  return started;
}

bool Joining::is_prepared(const LinkedObject& object) const {
  return std::ranges::count(prepared_, object) > 0;
}

// Returns the borrowed thread. It is given a rest first, if its turn is over.
Result<TracedThread*> Joining::borrow_thread() {
  if (has_passed(end_of_turn_)) process_.release();
  if (!process_.threads().empty() && process_.threads().front().state() == TracedThread::State::stopped)
    return &process_.threads().front();
  std::this_thread::sleep_for(kRest);
  TRY(begin_turn());
  TRY(sandbox_.check_unchanged(process_.threads().front().id()));
  return &process_.threads().front();
}

// Completing a plan would mostly wait for the kernel to copy its pages. Writing to them from here has that
// done while the process runs.
Result<void> Joining::prepare(const LinkedObject& object) {
  constexpr uint64_t kSmallPlan = 256 << 10;
  TracedThread& thread = *TRY(borrow_thread());
  if (std::ranges::count(loaded_, object) == 0) return {};
  const agent::AddressRange stubs = TRY(agent_->map_plan(thread, object));
  prepared_.push_back(object);
  if (stubs.end - stubs.start > kSmallPlan) {
    process_.release();
    for (uint64_t page = stubs.start; page < stubs.end; page += port::kPageSize)
      TRY(agent_->memory().write(page, TRY(agent_->memory().read<uint8_t>(page))));
  }
  return agent_->carry_out(*TRY(borrow_thread()), agent::Order::complete_plan);
}

Result<void> Joining::prepare_new_objects() {
  for (const LinkedObject& object : program_.objects(agent_->memory())) {
    if (!is_prepared(object)) TRY(prepare(object));
  }
  process_.release();
  return {};
}

// A program that is just starting has no control block yet. In Go's, the agent fills in the address.
Result<bool> Joining::is_ready(ThreadPlaces& places, const PatchedCode& code) {
  const port::ThreadRegisters& registers = places.thread().registers();
  if (registers.spare_base() != 0) return error("it uses the gs register, as Wine does, and hooks need that");
  TRY(sandbox_.check_unchanged(places.thread().id()));
  const Result<uint64_t> self = agent_->memory().read<uint64_t>(registers.control_block());
  bool can_be_patched = self && (*self == registers.control_block() || (*self == 0 && code.has_go()));
  // Until it is in its system call, a thread that finishes a transfer has no fixed place for where to go back
  // to.
  can_be_patched &= !agent_->contains(registers.pc()) || places.is_finishing_transfer();
  TRY(places.for_each_point(
      [&](const ResumePoint& point) { can_be_patched &= !code.is_resuming_goroutine(point.pc); }));
  return can_be_patched;
}

// Returns false if it is to be tried again.
Result<bool> Joining::try_to_patch(PatchedCode& code, const std::set<pid_t>& only_threads) {
  const std::vector<CodeMapping> mappings = TRY(all_mappings(pid_));
  TRY(begin_turn());
  // From here on the agent hooks whatever it finds new in the loader's list, and that must not be running.
  if (loaded_.empty() ||
      !std::ranges::all_of(loaded_, [&](const LinkedObject& object) { return is_prepared(object); }))
    return false;
  code.keep_only(loaded_);
  // If copying has taken much of the turn, the patching gets one of its own.
  const bool was_copied = code.are_pages_copied();
  TRY(code.copy_pages(end_of_turn_));
  if (!was_copied && has_passed(end_of_turn_ - kTurn / 2)) return false;
  std::vector<ThreadPlaces> threads;
  for (TracedThread& thread : process_.threads()) {
    if (!TRY(is_ready(threads.emplace_back(*agent_, thread, mappings), code))) return false;
  }
  // The agent would take a library that is loaded again at the same place for one that is hooked.
  if (prepared_.size() > loaded_.size())
    TRY(agent_->carry_out(process_.threads().front(), agent::Order::forget_unloaded));
  // A stub is right with or without its patch, so nothing need be undone here if the patching fails.
  for (ThreadPlaces& places : threads) {
    TracedThread& thread = places.thread();
    const bool is_wanted = only_threads.empty() || only_threads.contains(thread.id());
    thread.registers().set_spare_base(agent_->base() + (is_wanted ? image_.stateless : image_.outside_scope));
    TRY(places.replace_transfer_return([&](uint64_t address) { return code.into_stub_after_call(address); }));
    TRY(places.for_each_point([&](ResumePoint& point) {
      point.pc = point.is_in_system_call ? code.into_stub_after_call(point.pc) : code.into_stub(point.pc);
    }));
  }
  TRY(code.apply());
  TRY(agent_->mark_as_patched());
  if (TRY(agent_->control()).has_semaphores != 0)
    TRY(agent_->carry_out(process_.threads().front(), agent::Order::raise_semaphores));
  return true;
}

Result<void> Joining::hook(const std::set<pid_t>& only_threads) {
  const auto steps = [&]() -> Result<void> {
    TRY(start_agent());
    std::optional<PatchedCode> code;
    for (const Deadline limit = deadline_in(10s); !has_passed(limit); std::this_thread::sleep_for(kRest)) {
      process_.release();
      TRY(prepare_new_objects());
      if (!code || !code->is_current()) code = TRY(PatchedCode::read(*agent_));
      if (TRY(try_to_patch(*code, only_threads))) return {};
      process_.release();
    }
    return error("it keeps loading libraries, or has a thread without a C library's control block");
  };
  Result<void> outcome = steps();
  process_.release();
  return outcome;
}

Result<uint64_t> inject_into_new_program(const AgentImage& image, const RunIdentity& run, pid_t pid,
                                         TracedThread& thread) {
  TRY(check_processor());
  SandboxCopy sandbox{pid};
  TRY(sandbox.add(thread));
  const StartedProgram program = TRY(StartedProgram::read(pid, TRY(RemoteMemory::open(pid))));
  const InjectedAgent agent = TRY(InjectedAgent::load(image, pid, thread, program, sandbox, 0));
  TRY(agent.start_with_program(thread, run, program, sandbox));
  return agent.base();
}

}  // namespace sonde::patch
