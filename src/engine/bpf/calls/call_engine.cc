#include "engine/bpf/calls/call_engine.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/clock.h"
#include "base/text.h"
#include "engine/bpf/calls/site_number.h"

namespace sonde::bpf {

Result<std::unique_ptr<CallEngine>> CallEngine::create(const Scope& scope, const CallOptions& options,
                                                       ir::PredicateSet& predicates, RunningKernel& kernel,
                                                       uint32_t counters) {
  std::unique_ptr<CallEngine> engine{new CallEngine{predicates, kernel}};
  counters = std::min<uint32_t>(counters, site_field::kCounter.largest() + 1);
  engine->gate_ = TRY(Gate::create(scope, kernel, engine->maps_, engine->attachments_));
  engine->tables_ = TRY(CallTables::create(engine->maps_, options, predicates.needs_return(), counters));
  engine->free_counters_ = counters;
  if (options.meters_uprobes)
    engine->tables_.meter = &engine->meter_.emplace(TRY(UprobeMeter::create(engine->maps_, counters)));
  if (options.traces()) {
    engine->records_ = TRY(RecordRing::create(engine->maps_, options.ring_bytes, *TRY(kernel.types()),
                                              predicates.record_options()));
    engine->tables_.stack_writer = engine->records_->stack_tables();
    engine->tables_.tallies = engine->records_->tallies();
  }
  if (!engine->tables_.follows_calls) return engine;
  engine->fibers_ = TRY(FiberStacks::create(engine->maps_, *TRY(kernel.types())));
  engine->tables_.fibers = &engine->fibers_;
  const CallHandlers handlers = engine->handlers();
  TRY(engine->attach(handlers.for_thread_exit(), TRY(engine->task_hooks())->thread_end));
  TRY(engine->attach(handlers.for_task_release(), TaskHook::raw("sched_process_free")));
  return engine;
}

Result<TaskHooks*> CallEngine::task_hooks() {
  return task_hooks_.get([&] { return TaskHooks::choose(kernel_); });
}

Result<void> CallEngine::attach(const ir::Program& program, const TaskHook& site) {
  return site.attach(*TRY(load(program, site.hook, site.tracepoint)), attachments_);
}

Result<void> CallEngine::attach(const TaskHooks::CallHandler& handler) {
  return TRY(task_hooks())->add(handler, maps_, &attachments_, of_system_calls_);
}

Result<const Loaded*> CallEngine::load(const ir::Program& program, Hook hook, TypedFunction function,
                                       const std::optional<ReturnLayout>& returns) {
  std::pair key{hook, fmt::format("{} {} {}\n{}", returns.has_value(), function.id,
                                  function.module_types > 0 ? loaded_.size() : 0, program.fingerprint())};
  if (const auto found = loaded_.find(key); found != loaded_.end()) return &found->second;
  Loaded loaded = TRY(Loaded::load(program, hook, maps_, function, returns));
  return &loaded_.emplace(std::move(key), std::move(loaded)).first->second;
}

std::optional<uint32_t> CallEngine::add_counters(Function function,
                                                 const ir::PredicateSet::Binding& binding) {
  const auto counters =
      static_cast<uint32_t>(predicates_.counts_apart(binding.predicates) ? binding.probes.size() : 1);
  if (counters > free_counters_) {
    skip(function, "the run has no counter left for it; select fewer functions");
    return std::nullopt;
  }
  free_counters_ -= counters;
  function.probes = binding.probes;
  const uint32_t counter = functions_.empty() ? 0 : functions_.back().counter + functions_.back().counters;
  functions_.push_back({std::move(function), counter, counters});
  return counter;
}

const Function& CallEngine::function_of(uint32_t counter) const {
  return std::ranges::lower_bound(functions_, counter, {}, &CountedFunction::counter)->function;
}

void CallEngine::withdraw(uint32_t counter, std::string reason) {
  if (withdrawn_.insert(counter).second) skip(function_of(counter), std::move(reason));
}

void CallEngine::skip(const Function& function, std::string reason) {
  facts_.skipped.push_back({function.name, function.object, std::move(reason)});
}

void CallEngine::note(const std::string& text) {
  constexpr size_t kMostNotes = 100;
  if (facts_.notes.size() < kMostNotes && std::ranges::count(facts_.notes, text) == 0)
    facts_.notes.push_back(text);
}

Result<void> CallEngine::stop() {
  gate_->set_armed(false);
  if (!options().times) return {};
  std::vector<std::array<int64_t, 3>> open;
  TRY(maps_.for_each_row(tables_.stacks, [&](Words key, Words words) {
    if (words[stack::kDepth] != 0) open.push_back({key[0], key[1], 0});
  }));
  if (open.empty()) return {};
  // A handler that began before the gate closed may still be changing a stack.
  std::this_thread::sleep_for(std::chrono::milliseconds{1});
  const Loaded& end = *TRY(load(handlers().for_end_of_run(), Hook::raw_tracepoint));
  const int64_t now = KernelClock::now_ns();
  for (std::array<int64_t, 3>& words : open) {
    words[2] = now;
    TRY(end.run(words));
  }
  return {};
}

Result<Profile> CallEngine::profile() const {
  Profile profile = TRY(tables_.read(maps_, functions_));
  RunFacts& run = profile.run;
  run.skipped = facts_.skipped;
  run.notes = facts_.notes;
  run.hooked_functions -= withdrawn_.size();
  run.losses.add(facts_.losses);
  run.losses.add(Loss::missed_hits, attachments_.misses() + gate_->misses());
  for (const auto& [key, handler] : loaded_) run.losses.add(Loss::missed_hits, handler.misses());
  for (const Loaded& handler : of_system_calls_) run.losses.add(Loss::missed_hits, handler.misses());
  // A withdrawn function's other sites may have counted some calls. That partial count is dropped.
  for (size_t i = 0; i < functions_.size(); ++i) {
    if (!withdrawn_.contains(functions_[i].counter)) continue;
    profile.functions[i + 1].probes.clear();
    for (ThreadProfile& thread : profile.threads) thread.totals.erase(static_cast<FunctionId>(i + 1));
  }
  if (meter_) mark_lower_bounds(profile);
  return profile;
}

void CallEngine::mark_lower_bounds(Profile& profile) const {
  constexpr size_t kMostNamed = 20;
  std::vector<std::string> names;
  for (size_t i = 0; i < functions_.size(); ++i) {
    if (!meter_->is_removed(functions_[i].counter)) continue;
    profile.functions[i + 1].is_lower_bound = true;
    names.push_back(functions_[i].function.name);
  }
  profile.run.losses.add(Loss::removed_probes, names.size());
  if (!names.empty()) profile.run.notes.push_back("uprobes were removed from " + listed(names, kMostNamed));
}

}  // namespace sonde::bpf
