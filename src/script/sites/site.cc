#include "script/sites/site.h"

#include <fnmatch.h>
#include <glob.h>

#include <algorithm>

#include "base/text.h"

namespace sonde::script {
namespace {

// Scripts write /lib*/libc.so.6, and Debian keeps libraries one folder further down.
std::vector<std::string> paths_matching(const std::string& pattern, const FileView& view) {
  const size_t slash = pattern.rfind('/');
  const std::string root = pattern.starts_with('/') ? view.root() : "";
  std::vector<std::string> paths;
  for (const std::string& tried :
       {pattern, pattern.substr(0, slash) + "/*-linux-gnu" + pattern.substr(slash)}) {
    glob_t found{};
    if (::glob((root + tried).c_str(), 0, nullptr, &found) == 0) {
      for (const char* path : std::span{found.gl_pathv, found.gl_pathc})
        paths.emplace_back(path + root.size());
    }
    ::globfree(&found);
    for (const CodeMapping& loaded : view.loaded()) {
      if (loaded.is_deleted && ::fnmatch(tried.c_str(), loaded.path.c_str(), FNM_PATHNAME) == 0)
        paths.push_back(loaded.path);
    }
  }
  return paths;
}

}  // namespace

const DebugInfo* Object::debug_info() const {
  if (!debug_info_) debug_info_ = DebugInfo::read(code(), program.root);
  return debug_info_->get();
}

const Object* Environment::keep(ProgramObject object) {
  const auto known =
      std::ranges::find(objects_, object.names.id, [](const Object& one) { return one.program.names.id; });
  return known != objects_.end() ? &*known : &objects_.emplace_back(std::move(object));
}

Result<std::vector<const Object*>> Environment::objects(const std::string& name, pid_t pid) {
  if (pid == 0) pid = target.pid;
  if (const auto known = by_name_.find({name, pid}); known != by_name_.end()) return known->second;
  const FileView view = pid != 0 ? TRY(FileView::of_process(pid)) : FileView{};
  const bool is_pattern = has_wildcard(name) && name.find('/') != std::string::npos;
  const auto find = [&](const std::string& path) {
    if (pid != 0) return find_objects(path, view);
    return target.program.empty() ? find_objects_everywhere(path)
                                  : find_objects_of_command(path, target.program);
  };
  std::vector<const Object*> found;
  for (const std::string& path : is_pattern ? paths_matching(name, view) : std::vector{name}) {
    Result<std::vector<ProgramObject>> read = find(path);
    if (!read && !is_pattern) return read.error();
    for (size_t i = 0; read && i < read->size(); ++i) {
      const Object* object = keep(std::move((*read)[i]));
      if (std::ranges::count(found, object) == 0) found.push_back(object);
    }
  }
  if (found.empty()) return error("no program or library matches {}", name);
  return by_name_[{name, pid}] = found;
}

const Component* PointReader::take(std::string_view name, size_t argument_kind) {
  if (rest_.empty() || rest_.front().argument.index() != argument_kind ||
      (!name.empty() && !glob_matches(rest_.front().name, std::string{name})))
    return nullptr;
  return std::exchange(rest_, rest_.subspan(1)).data();
}

bool PointReader::skip(std::string_view name) { return take(name, 0) != nullptr; }

const int64_t* PointReader::number(std::string_view name) {
  const Component* taken = take(name, 1);
  return taken != nullptr ? taken->number() : nullptr;
}

const std::string* PointReader::text(std::string_view name) {
  const Component* taken = take(name, 2);
  return taken != nullptr ? taken->text() : nullptr;
}

const std::string* PointReader::word() {
  const Component* taken = take({}, 0);
  return taken != nullptr ? &taken->name : nullptr;
}

Result<void> PointReader::finish(std::string_view choices) const {
  return at_end() ? Result<void>{} : mismatch(choices);
}

Error PointReader::mismatch(std::string_view choices) const {
  if (at_end()) return error("it must go on with {}", choices);
  return error("'{}' cannot come here; {} can", Point{{rest_.front()}}.text(),
               choices.empty() ? "nothing more" : choices);
}

}  // namespace sonde::script
