// Points that begin with `process`: which programs they mean, and the events of a process's life.
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "script/sites/site.h"
#include "target/process.h"

namespace sonde::script {
namespace {

// Returns the path of the process's executable, as the process itself would name it.
Result<std::string> program_of(pid_t pid) {
  const std::vector<CodeMapping> loaded = TRY(loaded_objects(pid));
  if (loaded.empty()) return error("process {} runs no program", pid);
  return loaded.front().path;
}

// Returns the processes that already run the object, or any program if it is null.
std::vector<pid_t> running(const Object* object, const Target& target) {
  std::vector<pid_t> found;
  if (target.pid == 0 && !target.program.empty()) return found;
  std::vector<pid_t> ids;
  if (target.pid == 0) {
    for (const Thread& thread : all_threads()) ids.push_back(thread.id);
  } else if (Result<std::vector<pid_t>> joined = processes_to_join(target.scope())) {
    ids = joined.take();
  }
  for (const pid_t id : ids) {
    struct stat status {};
    if (id != ::getpid() && watch_process(id) && ::stat((live_folder(id) + "/exe").c_str(), &status) == 0 &&
        (object == nullptr || object->elf().id() == FileId{status.st_dev, status.st_ino}))
      found.push_back(id);
  }
  return found;
}

// Has the library track which processes run the object, and returns an expression that tests for one. The
// library knows each such file by sonde's descriptor for it.
Result<std::string> follow(const Object& object, bool is_hooked, Environment& env) {
  const int descriptor = object.elf().descriptor().get();
  if (is_hooked) {
    env.followed_in_hooks.insert(&object);
    return fmt::format("__program() == {}", descriptor);
  }
  if (!env.followed.contains(&object)) {
    std::string setup = fmt::format("probe __setup {{ __follow_file({})\n", descriptor);
    env.followed[&object] = running(&object, env.target);
    for (const pid_t pid : env.followed[&object])
      setup += fmt::format("__follow_process({}, {})\n", pid, descriptor);
    TRY(env.script.add_builtin(setup + "}"));
  }
  return fmt::format("__program_of(pid()) == {}", descriptor);
}

// Hooks go only into the target, so a point that names another process is the kernel's.
bool may_hook(const int64_t* pid, const Environment& env) {
  return env.in_hooks && (pid == nullptr || *pid == env.target.pid);
}

// Returns the library's point for an event in a process's life, or an empty string if `rest` names none.
std::string event_of(PointReader rest) {
  std::string point;
  if (rest.skip("syscall")) {
    point = rest.skip("return") ? "__target_syscall.return" : "__target_syscall";
  } else {
    const char* subject = rest.skip("thread") ? "thread" : "process";
    if (rest.skip("begin")) {
      point = fmt::format("__{}.begin", subject);
    } else if (rest.skip("end")) {
      point = fmt::format("__{}.end", subject);
    }
  }
  return rest.at_end() ? point : "";
}

Result<Found> find_events(const Point& point, const std::string& event, const std::string* path,
                          const int64_t* pid, Environment& env) {
  std::string test = pid != nullptr ? fmt::format("pid() == {}", *pid) : path == nullptr ? "1" : "0";
  const bool is_hooked = may_hook(pid, env) && event.starts_with("__process.");
  std::vector<pid_t> present;
  if (pid != nullptr) present.push_back(static_cast<pid_t>(*pid));
  if (path == nullptr && pid == nullptr) present = running(nullptr, env.target);
  for (const Object* object : path != nullptr ? TRY(env.objects(*path)) : std::vector<const Object*>{}) {
    test += " || " + TRY(follow(*object, is_hooked, env));
    if (!is_hooked) std::ranges::copy(env.followed[object], std::back_inserter(present));
  }
  if (is_hooked) {
    Site site{event == "__process.begin" ? Site::Kind::process_begin : Site::Kind::process_end, point.text()};
    site.only_target = site.is_hooked = true;
    return Found{{std::move(site)}, {}, test};
  }
  Found found{{}, fmt::format("{} if ({})", event, test)};
  for (const pid_t process : event == "__process.begin" ? present : std::vector<pid_t>{})
    found.sites.emplace_back(Site{Site::Kind::existing_process}).number = process;
  return found;
}

// `pid` is the process that the point or -x names, or zero.
Result<std::vector<const Object*>> libraries_of(const Object& program, const std::string& pattern, pid_t pid,
                                                Environment& env) {
  if (pattern.find('/') != std::string::npos) return env.objects(pattern, pid);
  std::vector<const Object*> found;
  const auto add = [&](ProgramObject object) {
    const Object* library = env.keep(std::move(object));
    if (library != &program && std::ranges::count(found, library) == 0) found.push_back(library);
  };
  // What the processes that are running the program have loaded is surer than what the loader would find.
  for (const pid_t process : running(&program, pid != env.target.pid ? Target{{}, pid} : env.target)) {
    const Result<FileView> view = FileView::of_process(process);
    Result<std::vector<ProgramObject>> named = view ? find_loaded_objects(pattern, *view) : view.error();
    if (!named) continue;
    for (ProgramObject& object : *named) add(std::move(object));
  }
  if (pid != 0 && !found.empty()) return found;

  // The loader's search can be followed only among sonde's own files.
  if (!program.program.root.empty()) return env.objects(pattern, pid);
  for_each_startup_object(program.elf().path(), [&](ProgramObject object) {
    if (matches_object(object.names, pattern)) add(std::move(object));
    return true;
  });
  if (!found.empty()) return found;
  for (ProgramObject& object : TRY(find_objects_of_command(pattern, program.elf().path())))
    add(std::move(object));
  return found;
}

}  // namespace

Result<Found> find_process_sites(const Point& point, Environment& env) {
  PointReader rest{point};
  const std::string* path = rest.text("process");
  const int64_t* pid = path == nullptr ? rest.number("process") : nullptr;
  if (path == nullptr && pid == nullptr) rest.skip("process");
  if (pid != nullptr) TRY(join_process(static_cast<pid_t>(*pid)));
  if (const std::string event = event_of(rest); !event.empty())
    return find_events(point, event, path, pid, env);

  if (path == nullptr && pid == nullptr && env.target.program.empty())
    return error("name the program, as in process(\"/bin/ls\"), or give -c or -x");
  const pid_t process = pid != nullptr ? static_cast<pid_t>(*pid) : env.target.pid;
  std::string name = path != nullptr ? *path : env.target.program;
  if (path == nullptr && process != 0) name = TRY(program_of(process));
  const std::string* library = rest.text("library");
  const bool is_hooked = may_hook(pid, env);
  Found found;
  std::optional<Error> failure;
  for (const Object* program : TRY(env.objects(name, process))) {
    const std::string test =
        pid == nullptr && library != nullptr ? TRY(follow(*program, is_hooked, env)) : "";
    for (const Object* object :
         library != nullptr ? TRY(libraries_of(*program, *library, process, env)) : std::vector{program}) {
      std::string prefix = fmt::format("process({})", literal_of(program->elf().path()));
      if (library != nullptr) prefix += fmt::format(".library({})", literal_of(object->elf().path()));
      Result<std::vector<Site>> sites = find_code_sites(rest, prefix, *object, env);
      if (!sites) failure = failure.value_or(sites.error());
      if (sites) std::ranges::move(*sites, std::back_inserter(found.sites));
    }
    if (!test.empty()) found.test += (found.test.empty() ? "" : " || ") + test;
  }
  if (found.sites.empty() && failure) return *failure;
  if (is_hooked && pid != nullptr) found.test = fmt::format("pid() == {}", *pid);
  const auto has_pattern = [](const Component& part) {
    if (part.text() == nullptr) return part.name == "plt";
    return part.name != "process" && part.name != "library" && has_wildcard(*part.text());
  };
  for (Site& site : found.sites) {
    site.only_in = pid != nullptr ? static_cast<pid_t>(*pid) : 0;
    site.is_named_outright = std::ranges::none_of(point.components, has_pattern);
    site.is_hooked = is_hooked;
  }
  return found;
}

}  // namespace sonde::script
