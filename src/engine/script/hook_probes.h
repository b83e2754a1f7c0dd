// Runs a script's handlers as machine code in the target's hooks, which needs no privilege.
//
// Each handler is compiled once, and is told which of its sites was hit. sonde runs those of process.begin
// and process.end itself, on the same tables, while the process waits. That way it can run them for a process
// that has been killed, too.
#pragma once

#include "engine/patch/patch_engine.h"
#include "engine/script/event_engine.h"
#include "engine/script/process_events.h"
#include "engine/script/shared_backend.h"

namespace sonde::script {

class HookProbes final : public EventEngine, patch::HookedScript {
 public:
  // Plans the hooks, and prepares `launch` if the target is a command. An error says why hooks cannot serve.
  static Result<std::unique_ptr<HookProbes>> create(const Program& program, Environment& env, Launch& launch,
                                                    size_t ring_bytes);

  // The sites that a wildcard has matched and that cannot be hooked, each with the reason.
  const std::map<const Site*, std::string>& left_out() const { return left_out_; }

  // Zero if there is no such process.
  pid_t keeper() const { return engine_->keeper_process(); }
  // `watcher` is told of each object that a process loads, and returns a number for that.
  using LoadWatcher = std::function<uint32_t(const patch::ObjectLoad&)>;
  void watch_loads(LoadWatcher watcher) { load_watcher_ = std::move(watcher); }

  SharedState& state() override { return state_; }
  ir::RecordSource* ring() const override { return ring_.get(); }
  Result<void> arm(pid_t target, std::function<void()> drain) override;
  // A running process has its process.begin as it is joined.
  bool starts_as_it_is_armed() const override { return hooks_->settings.reports_processes != 0; }
  int descriptor() const override { return events_.get(); }
  void serve() override;
  void tend() override;
  bool has_running_targets() const override { return engine_->has_running_programs(); }
  void stop() override;
  Result<void> disarm() override;
  std::vector<std::string> shortfalls() const override;

 private:
  HookProbes(const Program& program, Environment& env) : program_(program), env_(env) {}

  bool keeps_values(const Handler& handler) const;
  ir::Program lower_handler(uint32_t index) const;
  Result<void> compile_handlers();
  void add_places(uint32_t index);
  Result<void> plan(Launch& launch);
  Result<void> plan_object(const Object& object);

  std::shared_ptr<const patch::ScriptHooks> hooks() const override { return hooks_; }
  const Fd& tables() const override { return backend_.tables.file(); }
  int32_t begin_program(pid_t pid) override { return processes_->begin_program(pid); }
  void meet_process(pid_t pid) override { processes_->meet(pid); }
  void end_process(pid_t pid) override { processes_->end(pid); }
  uint32_t note_load(const patch::ObjectLoad& load) override {
    return load_watcher_ ? load_watcher_(load) : 0;
  }

  const Program& program_;
  Environment& env_;
  SharedBackend backend_;
  SharedState state_;
  std::unique_ptr<ir::SharedRing> ring_;
  std::shared_ptr<patch::ScriptHooks> hooks_ = std::make_shared<patch::ScriptHooks>();
  std::map<const Object*, std::map<std::pair<uint64_t, bool>, patch::ScriptPlace>> places_;
  std::map<const Site*, std::string> left_out_;
  size_t unhooked_places_ = 0;
  Fd events_;
  std::optional<ProcessEvents> processes_;
  LoadWatcher load_watcher_;
  FunctionSelector no_functions_;
  ir::PredicateSet no_predicates_{{}, false};
  std::unique_ptr<patch::PatchEngine> engine_;
  std::chrono::steady_clock::time_point next_tending_;
  RunFacts facts_;
};

}  // namespace sonde::script
