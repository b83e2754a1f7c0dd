#include "probe/program_objects.h"

#include <algorithm>

#include "base/text.h"
#include "port/machine.h"
#include "symbols/dwarf/debug_info.h"
#include "symbols/elf/debug_file.h"
#include "symbols/elf/runtimes.h"
#include "target/child.h"
#include "target/code/code_census.h"
#include "target/code/startup_objects.h"

namespace sonde {
namespace {

Result<ElfFile> open_code(Result<ViewedFile> file) {
  if (!file) return file.error();
  ElfFile elf = TRY(ElfFile::open(std::move(file->file), file->path));
  if (!elf.is_native()) return error("{} is not {} code", file->path, port::kName);
  return elf;
}

ProgramObject read_object(ElfFile elf, std::string_view spelled, const FileView& view) {
  ObjectNames names = name_object(elf, spelled, false);
  return {std::move(names), ObjectCode::read(std::move(elf), view.root()), view.root()};
}

std::vector<std::string> matching_paths(const std::string& object, std::vector<std::string> paths) {
  std::erase_if(paths, [&](const std::string& path) { return !names_object(object, base_name(path)); });
  return paths;
}

std::vector<std::string> commands_named(const std::string& name, const FileView& view) {
  if (view.root().empty()) {
    // perf takes a bare name for a file of the current directory.
    if (view.has_file(name)) return {name};
    const Result<std::string> command = find_command(name);
    return command ? std::vector{*command} : std::vector<std::string>{};
  }
  for (const char* folder : {"/usr/local/bin/", "/usr/bin/", "/bin/", "/usr/sbin/", "/sbin/"}) {
    if (view.has_file(folder + name)) return {folder + name};
  }
  return {};
}

Error no_object(const std::string& object, const FileView& view) {
  std::vector<std::string> names;
  for (const CodeMapping& loaded : view.loaded()) names.emplace_back(short_name(base_name(loaded.path)));
  for (const std::string& path : view.libraries()) names.emplace_back(short_name(base_name(path)));
  return error("there is no library or command called {}{}", object,
               did_you_mean(near_matches(object, names)));
}

// `paths` are where the object may be, in the order in which they are preferred.
Result<std::vector<ProgramObject>> read_objects(const std::string& object,
                                                const std::vector<std::string>& paths, const FileView& view,
                                                const CodeCensus* census = nullptr) {
  std::vector<ProgramObject> objects;
  std::optional<Error> failure;
  const auto add = [&](Result<ViewedFile> file, const std::string& path) {
    Result<ElfFile> elf = open_code(std::move(file));
    if (!elf) {
      failure = failure.value_or(elf.error());  // A development link may be a linker script.
    } else if (std::ranges::none_of(objects,
                                    [&](const ProgramObject& one) { return one.names.id == elf->id(); })) {
      objects.push_back(read_object(elf.take(), path, view));
    }
  };
  for (const std::string& path : paths) {
    add(view.open_object(path), path);
    if (census != nullptr) {
      for (ViewedFile& former : census->replaced_versions_of(path)) add(std::move(former), path);
    }
    if (!objects.empty() && !has_wildcard(object)) break;
  }
  if (objects.empty()) return failure ? *failure : no_object(object, view);
  return objects;
}

Result<std::vector<std::string>> paths_of(const std::string& object, const FileView& view) {
  if (object.empty()) return error("name the function's object, as in user:libc:malloc or user:./app:main");
  if (object.find('/') != std::string::npos) return std::vector{object};
  const std::vector<std::string> libraries = matching_paths(object, view.libraries());
  return libraries.empty() ? commands_named(object, view) : libraries;
}

}  // namespace

Result<ProgramObject> read_loaded_object(const CodeMapping& loaded, const FileView& view) {
  return read_object(TRY(open_code(view.open_loaded(loaded))), loaded.path, view);
}

Result<std::vector<ProgramObject>> find_loaded_objects(const std::string& object, const FileView& view) {
  std::vector<ProgramObject> objects;
  std::optional<Error> failure;
  for (const CodeMapping& loaded : view.loaded()) {
    Result<ElfFile> elf = open_code(view.open_loaded(loaded));
    if (!elf) {
      if (!failure && (object.empty() || names_object(object, base_name(loaded.path)))) failure = elf.error();
    } else if (object.empty() || matches_object(name_object(*elf, loaded.path, false), object)) {
      objects.push_back(read_object(elf.take(), loaded.path, view));
    }
  }
  if (objects.empty() && failure) return *failure;
  return objects;
}

Result<std::vector<ProgramObject>> find_objects(const std::string& object, const FileView& view) {
  if (object.find('/') == std::string::npos) {
    Result<std::vector<ProgramObject>> loaded = find_loaded_objects(object, view);
    if (!loaded || !loaded->empty()) return loaded;
  }
  return read_objects(object, TRY(paths_of(object, view)), view);
}

Result<std::vector<ProgramObject>> find_objects_everywhere(const std::string& object) {
  const std::vector<std::string> paths = TRY(paths_of(object, {}));
  const CodeCensus census = CodeCensus::take();
  return read_objects(object, paths, {}, &census);
}

Result<std::vector<ProgramObject>> find_objects_of_command(const std::string& object,
                                                           const std::string& program) {
  const std::vector<std::string> own = matching_paths(object, private_libraries(program));
  return own.empty() ? find_objects(object, {}) : read_objects(object, own, {});
}

void for_each_startup_object(const std::string& program, const std::function<bool(ProgramObject)>& visit) {
  const FileView view;
  const std::vector<std::string> paths = startup_objects(program);
  for (const std::string& path : paths) {
    Result<ElfFile> elf = open_code(view.open_object(path));
    if (!elf) continue;
    ProgramObject object = read_object(elf.take(), path, view);
    if (&path == paths.data()) object.names = name_object(object.code->elf(), path, true);
    if (!visit(std::move(object))) return;
  }
}

bool has_own_function(const ProgramObject& object, const std::string& pattern) {
  if (has_wildcard(pattern) ? is_runtime_library(object.names.label) : is_loader(object.names.label))
    return false;
  const std::vector<NamedUnit> units = named_units(*object.code);
  return std::ranges::any_of(
      units, [&](const NamedUnit& unit) { return matching_name(pattern, object.names, unit).has_value(); });
}

Error no_program_function(const std::string& pattern, std::span<const ProgramObject> objects) {
  std::vector<std::string> labels;
  std::vector<std::string> near;
  size_t inlined = 0;
  for (const ProgramObject& object : objects) {
    labels.push_back(object.names.label);
    near = near_functions(pattern, *object.code, std::move(near));
    if (const auto debug_info = DebugInfo::read(*object.code))
      inlined +=
          debug_info->copies([&](std::string_view name) { return names_symbol(pattern, name); }).size();
  }
  std::string message = fmt::format("no function in {} matches '{}'", listed(labels, 3), pattern);
  if (inlined > 0) return error("{}: it exists only inlined, at {}", message, counted(inlined, "place"));
  message += did_you_mean(near);
  if (const ObjectCode& first = *objects.front().code; first.stripped())
    message += fmt::format(" ({} is stripped: {})", first.elf().path(),
                           debug_symbols_advice({first.elf().path()}).front());
  return Error{message};
}

bool matches_marker(const Probe& probe, const Marker& marker) {
  return glob_matches(probe.scope, std::string{marker.provider}) &&
         glob_matches(probe.name, std::string{marker.name});
}

std::vector<Marker> match_markers(const ProgramObject& object, const Probe& probe) {
  std::vector<Marker> markers = markers_of(object.code->elf());
  std::erase_if(markers, [&](const Marker& marker) { return !matches_marker(probe, marker); });
  return markers;
}

Error no_marker(const Probe& probe, std::span<const ProgramObject> objects) {
  std::vector<std::string> names;
  for (const ProgramObject& object : objects) {
    for (const Marker& marker : markers_of(object.code->elf()))
      names.push_back(fmt::format("{}:{}", marker.provider, marker.name));
  }
  return no_marker_among(probe, names);
}

Error no_marker_among(const Probe& probe, std::span<const std::string> names) {
  const std::set<std::string> sorted{names.begin(), names.end()};
  if (sorted.empty()) return error("{} has no static markers", probe.object);
  return error("no marker matches '{}'; there are {}", probe.text,
               listed(std::vector(sorted.begin(), sorted.end()), 12));
}

}  // namespace sonde
