// Points that begin with `process`: which programs they mean, and the events of a process's life.
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "script/sites/site.h"
#include "target/process.h"

namespace sonde::script {
namespace {

// The path of its executable, as it would name it.
Result<std::string> program_of(pid_t pid) {
  const std::vector<CodeMapping> loaded = TRY(loaded_objects(pid));
  if (loaded.empty()) return error("process {} runs no program", pid);
  return loaded.front().path;
}

// Those that run the object, or any program if it is null.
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

// The library keeps, for each process, sonde's descriptor of the followed file that it runs. Yields a test of
// that.
Result<std::string> follow(const Object& object, Surroundings& world) {
  const int descriptor = object.elf().descriptor().get();
  if (!world.followed.contains(&object)) {
    std::string setup = fmt::format("probe __setup {{ __follow_file({})\n", descriptor);
    for (const pid_t pid : world.followed[&object] = running(&object, world.target))
      setup += fmt::format("__follow_process({}, {})\n", pid, descriptor);
    TRY(world.script.add_builtin(setup + "}"));
  }
  return fmt::format("__program_of(pid()) == {}", descriptor);
}

// The library's point for it. Empty if the rest is no such event.
std::string event_of(PointReader rest) {
  std::string point;
  if (rest.skip("syscall")) {
    point = rest.skip("return") ? "__target_syscall.return" : "__target_syscall";
  } else {
    const char* subject = rest.skip("thread") ? "thread" : "process";
    if (const char* event = rest.skip("begin") ? "begin" : rest.skip("end") ? "end" : nullptr)
      point = fmt::format("__{}.{}", subject, event);
  }
  return rest.at_end() ? point : "";
}

Result<Found> find_events(const std::string& event, const std::string* path, const int64_t* pid,
                          Surroundings& world) {
  std::string test = pid != nullptr ? fmt::format("pid() == {}", *pid) : path == nullptr ? "1" : "0";
  std::vector<pid_t> present;
  if (pid != nullptr) present.push_back(static_cast<pid_t>(*pid));
  if (path == nullptr && pid == nullptr) present = running(nullptr, world.target);
  for (const Object* object : path != nullptr ? TRY(world.objects(*path)) : std::vector<const Object*>{}) {
    test += " || " + TRY(follow(*object, world));
    present.insert(present.end(), world.followed[object].begin(), world.followed[object].end());
  }
  Found found{{}, fmt::format("{} if ({})", event, test)};
  for (const pid_t process : event == "__process.begin" ? present : std::vector<pid_t>{})
    found.sites.emplace_back(Site{Site::Kind::existing_process}).number = process;
  return found;
}

// `pid` is the process that the point or -x names, or zero.
Result<std::vector<const Object*>> libraries_of(const Object& program, const std::string& pattern, pid_t pid,
                                                Surroundings& world) {
  if (pattern.find('/') != std::string::npos) return world.objects(pattern, pid);
  std::vector<const Object*> found;
  const auto add = [&](ProgramObject object) {
    const Object* library = world.keep(std::move(object));
    if (library != &program && std::ranges::count(found, library) == 0) found.push_back(library);
  };
  // What the processes that are running the program have loaded is surer than what the loader would find.
  for (const pid_t process : running(&program, pid != world.target.pid ? Target{{}, pid} : world.target)) {
    const Result<FileView> view = FileView::of_process(process);
    Result<std::vector<ProgramObject>> named = view ? find_loaded_objects(pattern, *view) : view.error();
    if (!named) continue;
    for (ProgramObject& object : *named) add(std::move(object));
  }
  if (pid != 0 && !found.empty()) return found;

  // The loader's search can be followed only among sonde's own files.
  if (!program.program.root.empty()) return world.objects(pattern, pid);
  for_each_startup_object(program.elf().path(), [&](ProgramObject object) {
    if (answers_to(object.names, pattern)) add(std::move(object));
    return true;
  });
  if (!found.empty()) return found;
  for (ProgramObject& object : TRY(find_objects_of_command(pattern, program.elf().path())))
    add(std::move(object));
  return found;
}

}  // namespace

Result<Found> find_process_sites(const Point& point, Surroundings& world) {
  PointReader rest{point};
  const std::string* path = rest.text("process");
  const int64_t* pid = path == nullptr ? rest.number("process") : nullptr;
  if (path == nullptr && pid == nullptr) rest.skip("process");
  if (pid != nullptr) TRY(join_process(static_cast<pid_t>(*pid)));
  if (const std::string event = event_of(rest); !event.empty()) return find_events(event, path, pid, world);

  if (path == nullptr && pid == nullptr && world.target.program.empty())
    return error("name the program, as in process(\"/bin/ls\"), or give -c or -x");
  const pid_t process = pid != nullptr ? static_cast<pid_t>(*pid) : world.target.pid;
  const std::string name = path != nullptr ? *path
                           : process != 0  ? TRY(program_of(process))
                                           : world.target.program;
  const std::string* library = rest.text("library");
  Found found;
  std::optional<Error> failure;
  for (const Object* program : TRY(world.objects(name, process))) {
    const std::string test = pid == nullptr && library != nullptr ? TRY(follow(*program, world)) : "";
    for (const Object* object :
         library != nullptr ? TRY(libraries_of(*program, *library, process, world)) : std::vector{program}) {
      std::string prefix = fmt::format("process({})", literal_of(program->elf().path()));
      if (library != nullptr) prefix += fmt::format(".library({})", literal_of(object->elf().path()));
      Result<std::vector<Site>> sites = find_code_sites(rest, prefix, *object, world);
      if (!sites) failure = failure.value_or(sites.error());
      if (sites) std::ranges::move(*sites, std::back_inserter(found.sites));
    }
    if (!test.empty()) found.test += (found.test.empty() ? "" : " || ") + test;
  }
  if (found.sites.empty() && failure) return *failure;
  for (Site& site : found.sites) site.only_in = pid != nullptr ? static_cast<pid_t>(*pid) : 0;
  return found;
}

}  // namespace sonde::script
