// The part of the PatchEngine that gives tasks to the keeper: joining running processes, following a thread
// into a program that cannot preload the agent, and leaving.
#include <elf.h>
#include <poll.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "base/text.h"
#include "engine/patch/patch_engine.h"
#include "symbols/elf/elf_pages.h"
#include "symbols/elf/runtimes.h"
#include "target/code/changed_code.h"
#include "target/namespaces.h"
#include "target/preloading.h"

namespace sonde::patch {
namespace {

using Task = KeeperTask::Kind;

// Without its hooks in these, the agent would not see an exec, a new sandbox or an exception.
bool is_essential(const LinkedObject& object, std::string_view path) {
  const std::string_view name = base_name(path);
  return object.is_executable || name.starts_with("libc.") || name.starts_with("libc-") ||
         name.starts_with("ld-");
}

// A process that is ending loses its memory some time before it is reported to have ended.
bool is_running(pid_t pid) { return is_thread_alive(pid, live_thread(pid)); }

// What an exec changes. It begins by ending the other threads, perhaps the one through which /proc is being
// read. It ends by filling in the new program's auxiliary vector, which is blank for a while before that.
struct ProgramIdentity {
  explicit ProgramIdentity(pid_t pid)
      : folder(live_folder(pid)), auxiliary_vector(read_setting(folder + "/auxv")) {}
  bool operator==(const ProgramIdentity&) const = default;
  bool is_blank() const { return auxiliary_vector && auxiliary_vector->size() <= sizeof(Elf64_auxv_t); }

  std::string folder;
  std::optional<std::string> auxiliary_vector;
};

// The process may run another program at any moment, and a step that fails for that reason is taken again.
Result<void> despite_exec(pid_t pid, const std::function<Result<void>()>& step) {
  constexpr int kAttempts = 500;
  for (int attempt = 1;; ++attempt) {
    const ProgramIdentity before{pid};
    Result<void> outcome = step();
    if (outcome || attempt == kAttempts || !is_running(pid)) return outcome;
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
    const int code = outcome.error().os_code;
    if (code != ESRCH && code != EAGAIN && !before.is_blank() && ProgramIdentity{pid} == before)
      return outcome;
  }
}

Error cannot_hook(pid_t pid, const Error& cause) {
  return {fmt::format("process {} cannot be hooked: {}", pid, cause.message), cause.os_code};
}

}  // namespace

Result<Keeper*> PatchEngine::keeper() {
  if (keeper_) return keeper_.get();
  KeeperSettings settings{{{}, channel_.proof()},
                          !joined_.empty(),
                          {joined_.begin(), joined_.end()},
                          {joined_scope_.threads.begin(), joined_scope_.threads.end()}};
  for (const pid_t pid : TRY(processes_to_join(joined_scope_))) settings.partial_processes.erase(pid);
  if (settings.threads.empty()) settings.partial_processes.clear();
  std::memcpy(&settings.run.credentials, channel_.credentials().data(), sizeof settings.run.credentials);
  keeper_ = TRY(Keeper::start(agent_.file(), settings,
                              [this](const Result<void>& miss) { miss_program(miss.error()); }));
  watch_for_input(events_.get(), keeper_->descriptor());
  return keeper_.get();
}

void PatchEngine::serve_until(const std::function<bool()>& is_done) {
  while (!is_done()) {
    pollfd ready{events_.get(), POLLIN, 0};
    ::poll(&ready, 1, -1);
    serve();
  }
}

Result<const CachedPlan*> PatchEngine::plan_now(PlanService::Object object) {
  std::optional<Result<const CachedPlan*>> made;
  planning_.request(std::move(object), [&](const Result<const CachedPlan*>& given) { made = given; });
  serve_until([&] { return made.has_value(); });
  return made.value();
}

Result<void> PatchEngine::plan_running(const Scope& scope) {
  joined_scope_ = scope;
  joined_ = TRY(processes_of(scope));
  TRY(Arena::create(options_));  // Finds a limit on file size before any process is touched.
  TRY(keeper());
  for (const pid_t pid : joined_) {
    const Result<void> planned = despite_exec(pid, [&] { return plan_process(pid); });
    if (!planned && is_running(pid)) return cannot_hook(pid, planned.error());
  }
  return {};
}

// The agent will ask for these plans again, and get them at once.
Result<void> PatchEngine::plan_process(pid_t pid) {
  TRY(keeper_->await({Task::examine, pid}));
  const LinkedFile program = TRY(open_linked_file(pid, 0));
  const Preloading judged = judge_program_file(TRY(reopen(program.file, program.path)), go_hooks_);
  if (judged.verdict == Preloading::Verdict::impossible) return Error{printable(judged.remark)};
  TRY(channel_.listen_beside(pid));
  const RemoteMemory memory = TRY(RemoteMemory::open(pid));
  for (const LinkedObject& object : TRY(StartedProgram::read(pid, memory)).objects(memory)) {
    const uint64_t inside = object.is_executable ? 0 : object.dynamic;
    Result<LinkedFile> linked = open_linked_file(pid, inside);
    if (!linked) {
      if (is_essential(object, path_mapped_at(pid, inside))) return linked.error();
      continue;
    }
    const Result<ElfFile> elf = reopen(linked->file, linked->path);
    const Result<const CachedPlan*> made =
        plan_now({std::move(linked->file), linked->path, object.is_executable, true, root_of(pid),
                  elf ? find_changed_code(pid, memory, *elf, object.base) : std::vector<uint64_t>{}});
    if (!made && is_essential(object, linked->path)) return made.error();
    if (const ObjectPlan* plan = made ? &(*made)->plan : nullptr; plan != nullptr && !plan->unwatched.empty())
      return error("sonde must watch {} in {}, and cannot hook that", printable(plan->unwatched),
                   printable(plan->label));
  }
  return {};
}

Result<void> PatchEngine::hook_running() {
  agent_.start_heartbeat();
  start_sampler(TRY(threads_to_join(joined_scope_)));
  is_joining_ = true;
  // A process may fork until it is hooked, so the descendants are listed until there is none that needed
  // hooks.
  std::set<pid_t> seen;
  for (bool has_hooked_more = true; std::exchange(has_hooked_more, false);) {
    const Result<std::vector<pid_t>> listed = processes_of(joined_scope_);
    for (const pid_t pid : listed ? *listed : joined_) {
      if (!seen.insert(pid).second) continue;
      const Result<void> hooked = hook_process(pid, std::ranges::count(joined_, pid) > 0);
      if (!hooked && hooked.error().os_code != EEXIST && is_running(pid))
        return cannot_hook(pid, hooked.error());
      has_hooked_more |= static_cast<bool>(hooked);
    }
  }
  is_joining_ = false;
  for (const auto& [pid, plan] : std::exchange(put_off_fallbacks_, {})) fall_back(pid, *plan);
  return {};
}

Result<void> PatchEngine::hook_process(pid_t pid, bool is_planned) {
  return despite_exec(pid, [&]() -> Result<void> {
    if (!std::exchange(is_planned, false)) TRY(plan_process(pid));
    std::optional<Result<void>> outcome;
    keeper_->ask({Task::hook, pid}, [&](const Result<void>& given) { outcome = given; });
    serve_until([&] { return outcome.has_value(); });
    return *outcome;
  });
}

void PatchEngine::follow_exec(Question& question) {
  const pid_t pid = question.sender.pid;
  const auto answer = [this, name = question.name,
                       connection = question.connection](const Result<void>& followed) {
    if (!followed)
      miss_program(error("{} is not hooked: {}", printable(base_name(name)), followed.error().message));
    channel_.reply(connection, {});
  };
  const Result<Keeper*> tracer = keeper();
  if (!tracer) return answer(tracer.error());
  (*tracer)->ask({Task::follow_exec, pid, outer_thread_id(pid, static_cast<pid_t>(question.value))}, answer);
}

// An agent that is waiting for sonde would keep the keeper waiting, so the channel is closed first.
void PatchEngine::leave_targets() {
  channel_.close();
  if (sampler_) sampler_->stop();
  if (!keeper_) return;
  const Result<void> left = keeper_->await({Task::leave});
  if (!left && !joined_.empty()) note(left.error().message);
  keeper_.reset();
}

}  // namespace sonde::patch
