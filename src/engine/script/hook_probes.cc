#include "engine/script/hook_probes.h"

#include <sys/epoll.h>

#include <algorithm>

#include "base/clock.h"
#include "base/text.h"
#include "ir/dead_code.h"
#include "script/lower/log.h"
#include "script/lower/lowering.h"
#include "symbols/elf/elf_pages.h"
#include "target/control/resumed_threads.h"
#include "target/process.h"

namespace sonde::script {
namespace {

// The reads and the writes that one run of a handler may make. Only the pages that it uses take memory.
constexpr uint32_t kLogRoom = 1 << 12;
constexpr uint32_t kLogRoomWithLoops = 1 << 18;

bool has_loop_over_globals(const Node& node, bool is_in_loop = false) {
  return (is_in_loop && node.is_on_global() && node.in_kernel) ||
         std::ranges::any_of(node.operands, [&](const Node& operand) {
           return has_loop_over_globals(operand, is_in_loop || node.kind == Node::Kind::loop);
         });
}

void add_stack(ir::Builder& builder) {
  builder.widen_event((unwind::kMostFrames + 3) * sizeof(int64_t));
  builder.put(log::kEnd);
  builder.put(log::kHookedStackChunk);
  builder.put_stack(unwind::kMostFrames);
}

// A whole point begins with its program's path, and a C++ function's name may fill a screen.
std::string short_name_of(const Site& site) {
  constexpr size_t kLongest = 60;
  const std::string name =
      site.is_function() ? site.function + (site.on_return ? ".return" : "") : site.within_program;
  return printable(name.size() <= kLongest
                       ? name
                       : name.substr(0, kLongest / 2) + "..." + name.substr(name.size() - kLongest / 2));
}

bool reads_clock(const Handler& handler) {
  return handler.site().is_hooked && std::ranges::any_of(handler.nodes, [](const Node* node) {
           return node->kind == Node::Kind::context && node->as<Context>() == Context::time;
         });
}

// The losses that mean something for a script, in its own terms.
std::optional<std::string> describe_loss_of_script(Loss loss, uint64_t count) {
  switch (loss) {
    case Loss::untimed_deep_calls:
    case Loss::untimed_foreign_calls:
    case Loss::untimed_call_sites:
    case Loss::missed_returns:
      return fmt::format(
          "{} not be followed to the return, so no .return handler ran. "
          "Such calls come from generated code, are too deep, or lose their stack. "
          "In a static or joined program, an unwinder that has no name may have hidden them. "
          "--engine uprobes sees them.",
          counted(count, "call could", "calls could"));
    case Loss::unseen_returns:
      return fmt::format(
          "{} in a loop of tail calls, and so had no result for a .return handler that needs it. "
          "Building with -fno-optimize-sibling-calls avoids this.",
          counted(count, "call ended", "calls ended"));
    case Loss::unreadable_values:
      return fmt::format(
          "{} for something that the program's seccomp filter keeps from hooks. "
          "Memory could not be read, cpu() was 0, and ids were as before the filter. "
          "--engine uprobes has no such limit.",
          counted(count, "handler asked", "handlers asked"));
    case Loss::unhooked_programs:
    case Loss::unhooked_objects:
    case Loss::sandboxed_loads:
    case Loss::unreachable_loads:
      return describe_loss(loss, count) +
             " If the script probes what was missed, root can use --engine uprobes.";
    case Loss::folded_deep_calls:
    case Loss::folded_new_paths:
    case Loss::unfinished_threads: return std::nullopt;
    default: return describe_loss(loss, count);
  }
}

}  // namespace

Result<std::unique_ptr<HookProbes>> HookProbes::create(const Program& program, Environment& env,
                                                       Launch& launch, size_t ring_bytes) {
  std::unique_ptr<HookProbes> made{new HookProbes{program, env}};
  made->state_ = TRY(SharedState::create(program, Engine::hooks, made->backend_,
                                         choose_kept_values(program, agent::kSavedValues)));
  TRY(made->backend_.tables.open());
  TRY(made->state_.load_timer_parts(program));
  made->ring_ = TRY(ir::SharedRing::create(ring_bytes));
  made->events_ = Fd{::epoll_create1(EPOLL_CLOEXEC)};
  if (!made->events_) return os_error(errno, "cannot create an event queue");
  made->processes_.emplace(env, *made->ring_, made->events_.get());
  TRY(made->compile_handlers());
  TRY(made->plan(launch));
  return made;
}

bool HookProbes::keeps_values(const Handler& handler) const {
  return std::ranges::any_of(handler.nodes, [&](const Node* node) {
    return node->kind == Node::Kind::set_global && state_.globals[node->slot].kept_value;
  });
}

ir::Program HookProbes::lower_handler(uint32_t index) const {
  using ir::Input;
  ir::Builder builder;
  // These are the first variables, as agent::ScriptStep has them.
  std::vector<ir::Int> results;
  while (keeps_values(program_.handlers[index]) && results.size() < 1 + agent::kSavedValues)
    results.push_back(builder.variable(0));
  const auto keep = [&](uint32_t number, ir::Int value) {
    builder.set(results[0], results[0] | int64_t{1} << number);
    builder.set(results[1 + number], value);
  };
  builder.branch(builder.load(builder.row(state_.control_table), kRunning), ir::Condition::equal, 0,
                 builder.end());
  const auto send = [&](ir::Int captures) {
    if ((program_.handlers[index].captures & kProgramStack) != 0)
      builder.when(captures & int64_t{kProgramStack}, [&] { add_stack(builder); });
    builder.send(builder.end());
  };
  lower(builder, program_, state_, index,
        {.site = program_.handlers[index].sites->size() == 1 ? 0 : builder.input(Input::site),
         .ids = [&] { return builder.input(Input::ids); },
         .origin = [&] { return builder.input(Input::word, agent::kLatestLoad); },
         .load_bias = [&] { return builder.input(Input::word, agent::kLoadBias); },
         .send = send,
         .program = [&] { return builder.input(Input::word, agent::kProgramNumber); },
         .keep = keep,
         .has_kept =
             [&](uint32_t number) {
               return builder.input(Input::word, agent::kKeptBits) >> int64_t{number} & 1;
             },
         .kept = [&](uint32_t number) { return builder.input(Input::word, agent::kFirstKept + number); }});
  ir::Program lowered = builder.finish();
  ir::remove_dead_code(lowered, static_cast<uint32_t>(results.size()));
  return lowered;
}

Result<void> HookProbes::compile_handlers() {
  agent::ScriptSettings& settings = hooks_->settings;
  settings.table_bytes = backend_.tables.table_bytes();
  settings.log_room = kLogRoom;
  settings.start_ns = KernelClock::now_ns();
  hooks_->handlers.resize(program_.handlers.size());
  for (uint32_t index = 0; index < program_.handlers.size(); ++index) {
    const Handler& handler = program_.handlers[index];
    if (!handler.site().runs_in(Engine::hooks)) continue;
    hooks_->takes_stacks |= (handler.captures & kProgramStack) != 0;
    const ir::Program lowered = lower_handler(index);
    if (handler.site().kind != Site::Kind::program) {
      settings.reports_processes = 1;
      processes_->add_handler(handler.site().kind, TRY(ir::LocalHandler::create(lowered, backend_.tables)));
      continue;
    }
    patch::ScriptHandler& compiled = hooks_->handlers[index];
    compiled = {ir::compile_to_machine_code(lowered, backend_.tables.layouts()), std::nullopt,
                handler.is_one_step, handler.uses_result, keeps_values(handler)};
    settings.keeps_values |= compiled.keeps_values;
    if (!handler.at_return)
      compiled.shortcut = ir::compile_shortcut(
          lowered, {false, state_.control_table.number, handler.is_one_step}, backend_.tables.layouts());
    settings.frame_words = std::max(settings.frame_words, compiled.code.frame_words);
    settings.event_words = std::max(settings.event_words, lowered.event_room());
    if (has_loop_over_globals(handler.body)) settings.log_room = kLogRoomWithLoops;
    add_places(index);
  }
  for (const auto& [object, places] : places_) {
    std::vector<patch::ScriptPlace>& listed =
        hooks_->places[{object->elf().id().device, object->elf().id().inode}];
    for (const auto& [where, place] : places) listed.push_back(place);
  }
  return {};
}

// A function is hooked at its very start, and its return is seen through a thunk. So of a site's points, only
// that of the entry matters.
void HookProbes::add_places(uint32_t index) {
  const Handler& handler = program_.handlers[index];
  for (uint32_t number = 0; number < handler.sites->size(); ++number) {
    const Site& site = (*handler.sites)[number];
    for (const ProbePoint& point : site.points.points) {
      if (!point.enters) continue;
      const bool is_entry = point.unit != nullptr || site.is_linkage_entry;
      const uint64_t address = point.unit != nullptr ? point.unit->start : point.address;
      patch::ScriptPlace& place = places_[site.object][{address, !is_entry}];
      place.address = address;
      place.is_entry = is_entry;
      place.is_linkage_entry = site.is_linkage_entry;
      place.function = site.is_linkage_entry ? site.name : site.function;
      place.semaphore |= site.semaphore;
      (handler.at_return ? place.leaving : place.entering).push_back({index, number});
    }
  }
}

Result<void> HookProbes::plan(Launch& launch) {
  patch::RecordingOptions options{.mode = agent::Mode::call_tree, .calibrate = false, .max_nodes = 0};
  options.ring = ring_.get();
  engine_ = TRY(patch::PatchEngine::create(no_functions_, no_predicates_, options, nullptr, this));
  patch::watch_for_input(events_.get(), engine_->descriptor());
  if (env_.target.pid != 0) {
    TRY(engine_->plan_running(env_.target.scope()));
  } else {
    using Arrival = patch::PatchEngine::Arrival;
    TRY(engine_->prepare(launch,
                         program_.engines.contains(Engine::kernel) ? Arrival::by_injection : Arrival::any));
  }
  for (const auto& [object, places] : places_) TRY(plan_object(*object));
  return {};
}

// The plan is made now, so that the kernel's probes can still be used if it falls short.
Result<void> HookProbes::plan_object(const Object& object) {
  const ElfFile& elf = object.elf();
  const bool is_executable = elf.dynamic_strings(DT_SONAME).empty() &&
                             (!elf.interpreter().empty() || elf.dynamic_strings(DT_NEEDED).empty());
  bool is_injected = env_.target.pid != 0 || engine_->injects_command();
  if (is_executable) {
    const Preloading judged = judge_program_file(elf, GoHooks::fall_short);
    if (judged.verdict == Preloading::Verdict::impossible) return Error{printable(judged.remark)};
    is_injected |= judged.needs_injection;
  }
  Fd file = TRY(open_regular_file(proc_path(elf.descriptor())));
  const patch::ObjectPlan& plan =
      TRY(engine_->plan_now({std::move(file), elf.path(), is_executable, is_injected, object.program.root}))
          ->plan;
  const std::span<const patch::ScriptPlace> places = hooks_->places_in(elf.id());
  size_t all_places = 0;
  for (const auto& [each, its_places] : places_) all_places += its_places.size();
  for (const patch::RefusedPlace& refused : plan.refused_places) {
    std::vector<patch::ScriptPlace::Step> steps = places[refused.index].leaving;
    if (!refused.is_only_return) {
      std::ranges::copy(places[refused.index].entering, std::back_inserter(steps));
      ++unhooked_places_;
    }
    for (const auto [handler, number] : steps) {
      const Site& site = (*program_.handlers[handler].sites)[number];
      if (site.is_named_outright || unhooked_places_ == all_places)
        return error("{} cannot be hooked: {}", printable(site.point), refused.reason);
      left_out_[&site] = refused.reason;
    }
  }
  return {};
}

Result<void> HookProbes::arm(pid_t target, std::function<void()> drain) {
  processes_->set_drain(std::move(drain));
  if (starts_as_it_is_armed()) state_.start();
  if (env_.target.pid == 0) return engine_->attach(target);
  TRY(engine_->hook_running());
  // The system calls that joining has interrupted begin again, which the kernel's probes must not see.
  const Result<std::vector<pid_t>> joined = processes_of(env_.target.scope());
  if (joined && program_.engines.contains(Engine::kernel)) await_resumed_threads(*joined);
  return {};
}

void HookProbes::serve() {
  engine_->serve();
  processes_->end_those_gone();
}

void HookProbes::stop() {
  processes_->end_those_gone();
  state_.stop();
}

void HookProbes::tend() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_tending_) return;
  next_tending_ = now + std::chrono::milliseconds{50};
  backend_.tables.clear_abandoned_lanes();
}

Result<void> HookProbes::disarm() {
  facts_ = engine_->finish().run;
  ring_->close();
  return {};
}

std::vector<std::string> HookProbes::shortfalls() const {
  std::vector<std::string> all;
  std::set<std::string> names;
  for (const auto& [site, reason] : left_out_) names.insert(short_name_of(*site));
  if (!names.empty())
    all.push_back(
        fmt::format("{} cannot be hooked, and {} left out: {}. -p2 says why. "
                    "As root, --engine uprobes may reach more.",
                    counted(left_out_.size(), "site"), left_out_.size() == 1 ? "was" : "were",
                    listed(std::vector(names.begin(), names.end()), 8)));
  const Losses of_ring = ring_->losses();
  const uint64_t cut_short = ring_->unfinished_records();
  if (const uint64_t lost = of_ring.count(Loss::lost_events); lost > cut_short)
    all.push_back(describe_lost_logs(lost - cut_short));
  if (cut_short != 0)
    all.push_back(fmt::format(
        "{} cut short by a kill, a stop or a jump out of a signal handler, and may have output missing",
        counted(cut_short, "handler was", "handlers were")));
  if (const uint64_t waits = of_ring.count(Loss::waits_for_output);
      waits != 0 && std::ranges::any_of(program_.handlers, reads_clock))
    all.push_back(
        fmt::format("{} for sonde to catch up, and the script's times include that. "
                    "Print less, write to a file, or raise -s.",
                    counted(waits, "handler waited", "handlers waited")));
  for (const auto& [loss, count] : facts_.losses.counts()) {
    if (std::optional<std::string> text = describe_loss_of_script(loss, count))
      all.push_back(*std::move(text));
  }
  all.insert(all.end(), facts_.notes.begin(), facts_.notes.end());
  return all;
}

}  // namespace sonde::script
