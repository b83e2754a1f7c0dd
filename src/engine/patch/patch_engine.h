// Hooks the functions of a launched command or of running processes, following fork, exec and dlopen.
//
// The agent is preloaded into a command's programs wherever glibc's loader can do that. Everywhere else the
// keeper injects it; patch_engine_injection.cc has that part.
#pragma once

#include <memory>
#include <set>

#include "engine/patch/agent_channel.h"
#include "engine/patch/agent_file.h"
#include "engine/patch/collector.h"
#include "engine/patch/keeper/keeper.h"
#include "engine/patch/plan/plan_service.h"
#include "engine/patch/sampling/call_sampler.h"
#include "engine/patch/ticks.h"
#include "target/child.h"
#include "target/preloading.h"
#include "target/scope.h"

namespace sonde::patch {

// Another engine, which probes what cannot be hooked. The target's process waits during each call.
class Fallback {
 public:
  virtual KernelProbes kernel_probes() const = 0;
  // Probes the plan's unpatched functions, and returns the addresses of those that it has taken.
  virtual Result<std::vector<uint64_t>> probe_functions(pid_t pid, const CachedPlan& plan) = 0;
  // Probes a whole program, which the process is about to run.
  virtual Result<void> probe_program(pid_t pid, ElfFile program) = 0;

 protected:
  ~Fallback() = default;
};

// A process has loaded an object, or had it when it was joined.
struct ObjectLoad {
  pid_t pid;
  uint32_t previous;  // The number of the process's load before this, or zero. Its agent has said so.
  uint64_t base;
  const CachedPlan* plan;
};

// The script whose handlers the hooks run. A process waits during each call about it.
class HookedScript {
 public:
  virtual std::shared_ptr<const ScriptHooks> hooks() const = 0;
  virtual const Fd& tables() const = 0;
  // A process has begun a program, or has been joined. Returns the number that the script knows that program
  // by.
  virtual int32_t begin_program(pid_t pid) = 0;
  // The agent of a process has asked something. The process may be a forked child that is new to the script.
  virtual void meet_process(pid_t pid) = 0;
  virtual void end_process(pid_t pid) = 0;
  // Returns a number for the load, which handlers then get as agent::kLatestLoad, or zero.
  virtual uint32_t note_load(const ObjectLoad& load) = 0;

 protected:
  ~HookedScript() = default;
};

GoHooks go_hooks_for(agent::Mode mode, const ir::PredicateSet& predicates);

class PatchEngine final : AgentServer {
 public:
  // `selector`, `predicates` and any `fallback` or `script` must outlive the engine.
  static Result<std::unique_ptr<PatchEngine>> create(FunctionSelector& selector, ir::PredicateSet& predicates,
                                                     RecordingOptions options, Fallback* fallback,
                                                     HookedScript* script = nullptr);

  // Processes that were joined are unhooked.
  ~PatchEngine();

  // A preloaded agent shows in the loader's system calls. An injected one does not.
  enum class Arrival { any, by_injection };

  // For a command. The first sets up the launch; if that cannot work, the error gives an alternative. Call
  // the second once the command has been forked, and before it runs.
  Result<void> prepare(Launch& launch, Arrival arrival = Arrival::any);
  Result<void> attach(pid_t command);

  // Whether prepare() has found that the command needs an injected agent.
  bool injects_command() const { return injects_command_; }
  // The keeper's process, or zero if there is none yet.
  pid_t keeper_process() const { return keeper_ ? keeper_->pid() : 0; }
  // Makes a plan before any process asks for it.
  Result<const CachedPlan*> plan_now(PlanService::Object object);

  // For the running processes of a scope. The first makes their plans without disturbing them, and the second
  // hooks them. An error names a process that cannot be hooked, and says why.
  Result<void> plan_running(const Scope& scope);
  Result<void> hook_running();

  // The command's processes wait for sonde whenever they load code: call serve() when this is readable.
  const Fd& descriptor() const { return events_; }
  void serve();

  // What has been recorded so far.
  Profile snapshot() const;

  // Whether any function that the selector's probe of this number matched could be hooked.
  bool has_hooked(uint32_t probe) const;

  // Names a graph's root probes; the others count only beneath these. A program that has no root, such as a
  // wrapper, adds nothing to the graph, so the result says nothing about its functions either.
  void set_roots(std::set<uint32_t> probes) { roots_ = std::move(probes); }

  // Whether any process that has had hooks is still running.
  bool has_running_programs() const;

  // Stops recording and yields the result. Processes that were joined are unhooked. A command's that go on
  // keep their hooks, which do nothing.
  Profile finish();

 private:
  // One executed program and its forks.
  struct Image {
    Arena arena;
    pid_t pid;  // Its first process.
    Fd watch;
    uint64_t ended = 0;
  };

  PatchEngine(FunctionSelector& selector, ir::PredicateSet& predicates, const RecordingOptions& options,
              Fallback* fallback, HookedScript* script, Fd events, AgentChannel channel, AgentFile agent,
              std::shared_ptr<TaskQueue> queue);

  std::optional<Answer> answer(Question& question) override;
  void begin_hold(pid_t pid) override;
  void end_hold(pid_t pid) override;
  RecordingOptions options_for(const Question& join);
  void start_sampler(std::vector<pid_t> threads);
  Answer join(const Question& question);
  void request_plan(Question& question);
  Answer give_plan(uint32_t arena, const ObjectLoad& load);
  Answer exec(const Question& question);
  void fall_back(pid_t pid, const CachedPlan& cached);
  bool fall_back(const Question& exec);
  void note(const std::string& text);
  void miss_program(const Error& failure);
  Result<Keeper*> keeper();
  void serve_until(const std::function<bool()>& is_done);
  Result<void> plan_process(pid_t pid);
  Result<void> hook_process(pid_t pid, bool is_planned);
  void follow_exec(Question& question);
  void leave_targets();
  void leave_unhooked(std::string_view object, std::string_view reason);
  void mark_ended(Image& image);
  static void collect(Collector& collector, const Image& image, uint64_t now, const Samples& samples = {});
  Samples take_samples(const Image& image);
  void collect_abandoned();
  std::vector<const ObjectPlan*> plans_that_matter() const;
  void describe_plans(Profile& profile) const;

  RecordingOptions options_;
  Fallback* fallback_;
  HookedScript* script_;
  GoHooks go_hooks_;
  Fd events_;
  AgentChannel channel_;
  AgentFile agent_;
  TickRate tick_rate_;
  PlanService planning_;
  const PlanCache& plans_ = planning_.cache();
  std::map<const ObjectPlan*, std::set<size_t>> taken_skips_;  // The skips that the fallback probes.
  Collector collector_{options_};
  std::map<uint32_t, Image> images_;
  uint32_t images_made_ = 0;
  pid_t command_ = 0;
  bool injects_command_ = false;
  Scope joined_scope_;
  std::vector<pid_t> joined_;
  // The fallback is slow, and a thread of a process that is being joined stands while it waits for a plan.
  bool is_joining_ = false;
  std::vector<std::pair<pid_t, const CachedPlan*>> put_off_fallbacks_;
  std::unique_ptr<Keeper> keeper_;
  std::map<pid_t, Fd> between_programs_;  // Processes that have begun an exec and not joined since.
  std::set<uint32_t> roots_;
  std::map<uint32_t, std::set<const ObjectPlan*>> plans_by_image_;  // Kept only if there are roots.
  std::set<std::string> noted_;
  std::unique_ptr<CallSampler> sampler_;
};

}  // namespace sonde::patch
