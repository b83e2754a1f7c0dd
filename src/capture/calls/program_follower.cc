#include "capture/calls/program_follower.h"

#include <algorithm>

#include "base/text.h"
#include "port/machine.h"
#include "symbols/elf/runtimes.h"
#include "target/cgroup.h"

namespace sonde {
namespace {

using namespace std::chrono_literals;

bool is_probe_of_program(const Probe& probe) {
  return probe.kind == ProbeKind::user || probe.kind == ProbeKind::usdt;
}

bool is_hooked(pid_t pid) {
  const Result<std::vector<CodeMapping>> mappings = code_mappings(pid);
  return mappings && has_agent(*mappings);
}

void keep_loads_in(const Scope& scope, std::vector<CodeLoad>& loads) {
  if (!scope.cgroup.empty()) {
    const std::vector<pid_t> members = processes_in_cgroup(scope.cgroup);
    std::erase_if(loads, [&](const CodeLoad& load) { return std::ranges::count(members, load.pid) == 0; });
  }
  if (scope.name.empty()) return;
  std::erase_if(loads, [&](const CodeLoad& load) {
    if (!load.process_name.empty()) return load.process_name != scope.name;
    return read_setting(proc_folder(load.pid) + "/comm") != scope.name;
  });
}

}  // namespace

Result<std::unique_ptr<ProgramFollower>> ProgramFollower::create(bpf::CallEngine& engine,
                                                                 FunctionSelector& selector,
                                                                 std::span<const Probe> probes,
                                                                 bool beside_hooks, LiveRun& run) {
  std::unique_ptr<ProgramFollower> made{new ProgramFollower{engine, selector, probes, beside_hooks}};
  ProgramFollower& follower = *made;
  follower.placement_ =
      TRY(bpf::UprobePlacement::create(engine.gate(), engine.maps(), engine.attachments(), engine.kernel()));
  engine.gate().want_events();
  run.serve(follower.placement_->descriptor(), [&follower] { follower.catch_up(); });
  // sonde polls, because waking it for each load would cost the target an interrupt.
  TRY(run.repeat(10ms, [&follower] { follower.catch_up(); }));
  TRY(run.repeat(100ms, [&follower] {
    std::erase_if(follower.unwatched_, [](pid_t pid) { return has_ended(watch_process(pid)); });
    for (const pid_t pid : follower.unwatched_) follower.keep_going(follower.scan(pid));
  }));
  if (engine.meter() != nullptr) {
    UprobeBudget& budget = follower.budget_.emplace(engine, *follower.placement_, selector);
    TRY(run.repeat(UprobeBudget::kPeriod, [&budget] { budget.enforce(); }));
  }
  return made;
}

void ProgramFollower::start() {
  catch_up();
  is_started_ = true;
}

void ProgramFollower::stop() {
  placement_->stop_attaching();
  read_news();
}

void ProgramFollower::add_shortfalls(RunFacts& facts) const {
  facts.losses.add(placement_->losses());
  facts.notes.insert(facts.notes.end(), placement_->notes().begin(), placement_->notes().end());
  watcher_.add_notes(facts.notes);
}

void ProgramFollower::keep_going(const Result<void>& outcome) {
  if (outcome || outcome.error().os_code == ESRCH) return;
  engine_.losses().add(Loss::unhooked_objects);
  engine_.note(outcome.error().message);
}

void ProgramFollower::catch_up() {
  read_news();
  // The sooner the watcher is read again, the fewer loads are taken for late that were not.
  if (!just_placed_.empty()) read_news();
}

void ProgramFollower::read_news() {
  LoadWatcher::News news = watcher_.read();
  placed_before_news_ = std::exchange(just_placed_, {});
  // The forks are read after the loads, so that the process of each load is known.
  placement_->serve();
  if (wide_scope_ && !news.loads.empty()) keep_loads_in(*wide_scope_, news.loads);
  for (const CodeLoad& load : news.loads) keep_going(take(load));
  if (news.has_gaps) {
    engine_.losses().add(Loss::late_objects);
    engine_.note("code was mapped faster than sonde could follow, so some may not have been probed");
    for (const pid_t pid : followed_) {
      keep_going(scan(pid));
      for (const pid_t descendant : descendants_of(pid)) keep_going(scan(descendant));
    }
  }
  for (const pid_t pid : news.rejoined) keep_going(scan(pid));
}

ProgramFollower::Object* ProgramFollower::known_object(FileId id) const {
  const auto found = by_file_.find({id.device, id.inode});
  if (found == by_file_.end()) return nullptr;
  Object* object = found->second;
  return object->file && placement_->is_withdrawn(*object->file) ? nullptr : object;
}

Result<void> ProgramFollower::add_to_placement(Object& object, Reach reach) {
  if (object.sites.empty()) return {};
  object.file = placement_->add_file(object.sites.code().elf(), TRY(object.sites.load()), reach);
  if (budget_) budget_->add_file(*object.file);
  return {};
}

void ProgramFollower::add_process(pid_t pid) {
  placement_->add_process(pid);
  if (budget_) budget_->add_family(pid);
}

Result<ProgramFollower::Object*> ProgramFollower::object_for(ProgramObject object, Reach reach) {
  if (Object* known = known_object(object.names.id)) return known;
  const std::vector<SelectedMarker> markers = selector_.select_markers(object.names, object.code->elf());
  const std::vector<SelectedUnit> selected = selector_.select(object.names, *object.code);
  const bool unnamed_go = is_go(object.code->elf()) && object.code->stripped();
  if (unnamed_go)
    engine_.note(
        fmt::format("{} is a Go program without symbols; build it without -ldflags=-s", object.names.label));
  Object& made =
      objects_.emplace_back(Object{{engine_, std::move(object.code), object.names.label, object.root}});
  by_file_[{object.names.id.device, object.names.id.inode}] = &made;
  TRY(made.sites.add_functions(selected));
  TRY(made.sites.add_markers(markers));
  TRY(add_to_placement(made, reach));
  return &made;
}

// Yields null for a file that holds no program, such as a JIT's.
Result<ProgramFollower::Object*> ProgramFollower::object_of(const CodeLoad& load) {
  const CodeMapping& mapping = load.mapping;
  // sonde keeps each known file open, so no other file can have its inode.
  if (const auto seen = by_mapping_.find({mapping.device, mapping.inode}); seen != by_mapping_.end()) {
    if (Object* known = known_object(seen->second->sites.code().elf().id())) return known;
  }
  const bool is_named_as_object = load.is_executable || mapping.path.find(".so") != std::string::npos;
  Result<Fd> file = open_mapped_file(load.pid, mapping);
  if (!file) {
    const std::string name{base_name(mapping.path)};
    const ObjectNames names{name, {name}, {mapping.device, mapping.inode}, mapping.path};
    const bool matters = selector_.concerns(names) || selector_.concerns_markers(names);
    if (matters && is_started_ && (is_named_as_object || !mapping.path.starts_with("/memfd:")))
      return error("{} was gone before it could be probed", mapping.path);
    if (matters && is_named_as_object) engine_.note(file.error().message);
    return nullptr;
  }
  Result<ElfFile> elf = ElfFile::open(file.take(), mapping.path);
  if (!elf || !elf->is_native()) {
    if (is_named_as_object)
      engine_.note(fmt::format("{} is not probed: it is not {} code", mapping.path, port::kName));
    return nullptr;
  }
  Object* object = known_object(elf->id());
  if (object == nullptr) {
    const std::string root = live_folder(load.pid) + "/root";
    ProgramObject read{name_object(*elf, mapping.path, load.is_executable), nullptr, root};
    read.code = selector_.concerns(read.names) ? ObjectCode::read(elf.take(), root)
                                               : ObjectCode::read_alone(elf.take());
    object = TRY(object_for(std::move(read), beside_hooks_ ? Reach::family_separately : Reach::family));
  }
  by_mapping_[{mapping.device, mapping.inode}] = object;
  return object;
}

Result<void> ProgramFollower::take(const CodeLoad& load) {
  if (has_agent({&load.mapping, 1})) {
    if (beside_hooks_ || wide_scope_) return {};
    return error("process {} is hooked by another sonde, and a kernel probe in patched code would crash it",
                 load.pid);
  }
  // A process whose exec has failed still has its agent, which follows its loads.
  if (beside_hooks_ && is_hooked(load.pid)) return {};
  const Object* object = TRY(object_of(load));
  if (object == nullptr || !object->file) return {};
  const bool was_covered = placement_->covers(*object->file, load.pid);
  if (!was_covered)
    TRY(wide_scope_ ? placement_->place_everywhere(*object->file)
                    : placement_->place_in(*object->file, load.pid));
  if (!is_started_) return {};
  const std::pair placed{object, placement_->is_everywhere(*object->file) ? 0 : load.pid};
  if (!was_covered) just_placed_.insert(placed);
  if (just_placed_.contains(placed) || placed_before_news_.contains(placed)) {
    engine_.losses().add(Loss::late_objects);
    engine_.note(fmt::format("{} was loaded during the run", base_name(load.mapping.path)));
  }
  return {};
}

void ProgramFollower::watch(pid_t pid) {
  const Result<void> watched = watcher_.watch_process(pid);
  if (watched || watched.error().os_code == ESRCH) return;
  unwatched_.insert(pid);
  engine_.note(fmt::format("a library that is loaded only briefly, or by a child, may go unnoticed: {}",
                           watched.error().message));
}

// Probes the objects that the process has loaded, where they are not yet probed.
Result<void> ProgramFollower::scan(pid_t pid) {
  const Result<std::vector<CodeMapping>> loaded = loaded_objects(pid);
  if (!loaded) return has_ended(watch_process(pid)) ? Result<void>{} : loaded.error();
  for (const CodeMapping& mapping : *loaded) {
    if (has_agent({&mapping, 1})) return take({pid, {}, mapping, false});
  }
  for (const CodeMapping& mapping : *loaded) {
    const CodeLoad load{pid, {}, mapping, &mapping == loaded->data()};
    const Object* object = TRY(object_of(load));
    if (object != nullptr && object->file && !placement_->covers(*object->file, pid)) TRY(take(load));
  }
  return {};
}

Result<void> ProgramFollower::follow_running(std::span<const pid_t> processes) {
  for (const pid_t pid : processes) {
    followed_.insert(pid);
    add_process(pid);
    watch(pid);
  }
  for (const pid_t pid : processes) TRY(scan(pid));
  return {};
}

Result<void> ProgramFollower::follow_from_exec(pid_t pid, ProgramObject program) {
  add_process(pid);
  if (followed_.insert(pid).second) watch(pid);
  const bool is_static =
      program.code->elf().interpreter().empty() && program.code->elf().dynamic_strings(DT_NEEDED).empty();
  const Object& object = *TRY(
      object_for(std::move(program), beside_hooks_ && !is_static ? Reach::family_separately : Reach::family));
  return object.file ? placement_->place_in(*object.file, pid) : Result<void>{};
}

Result<void> ProgramFollower::follow_from_exec(pid_t pid, const std::string& program) {
  add_process(pid);
  if (followed_.insert(pid).second) watch(pid);
  std::vector<ProgramObject> objects;
  for_each_startup_object(program, [&](ProgramObject object) {
    objects.push_back(std::move(object));
    return true;
  });
  // What a probe names may be loaded later, or run by a child, and is better probed before it is.
  for (size_t i = 0; i < probes_.size(); ++i) {
    const Probe& probe = probes_[i];
    const auto is_named = [&](const ProgramObject& object) {
      return selector_.is_object_of(i, object.names);
    };
    if (probe.object.empty() || has_wildcard(probe.object) || std::ranges::any_of(objects, is_named))
      continue;
    if (Result<std::vector<ProgramObject>> named = find_objects_of_command(probe.object, program))
      std::ranges::move(*named, std::back_inserter(objects));
  }
  for (ProgramObject& object : objects) TRY(follow_from_exec(pid, std::move(object)));
  return {};
}

Result<void> ProgramFollower::probe_everywhere(const Scope& scope, std::span<const Probe> probes,
                                               std::span<const pid_t> examples) {
  wide_scope_ = scope;
  if (!scope.name.empty() || !scope.cgroup.empty()) keep_going(watcher_.watch_whole_system());
  std::vector<FileView> views;
  for (const pid_t pid : examples) {
    if (Result<FileView> view = FileView::of_process(pid); view && !view->loaded().empty())
      views.push_back(view.take());
  }
  for (const Probe& probe : probes) {
    if (!is_probe_of_program(probe)) continue;
    Result<std::vector<ProgramObject>> found =
        views.empty() ? find_objects_everywhere(probe.object) : find_objects(probe.object, views.front());
    if (!found) return error("{}: {}", probe.text, found.error().message);
    for (size_t i = 1; i < views.size(); ++i) {
      if (Result<std::vector<ProgramObject>> more = find_objects(probe.object, views[i]))
        std::ranges::move(*more, std::back_inserter(*found));
    }
    for (ProgramObject& one : *found) {
      const Object& object = *TRY(object_for(std::move(one), Reach::family));
      if (object.file) TRY(placement_->place_everywhere(*object.file));
    }
  }
  return {};
}

Result<std::vector<uint32_t>> ProgramFollower::probe_unpatched(
    pid_t pid, std::shared_ptr<const ObjectCode> code, const std::string& label,
    std::span<const SelectedUnit> units, std::span<const SelectedMarker> markers,
    const bpf::ProgramSites::IsPatched& is_patched) {
  add_process(pid);
  const FileId id = code->elf().id();
  Object*& object = hooked_files_[{id.device, id.inode}];
  if (object == nullptr || (object->file && placement_->is_withdrawn(*object->file))) {
    object = &objects_.emplace_back(Object{{engine_, std::move(code), label, {}}});
    object->units = TRY(object->sites.add_functions(units, is_patched));
    TRY(object->sites.add_markers(markers));
    TRY(add_to_placement(*object, Reach::family_with_hooks));
  }
  if (object->file) TRY(placement_->place_in(*object->file, pid));
  return object->units;
}

}  // namespace sonde
