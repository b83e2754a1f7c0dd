// The files that the object of a `user:` or `usdt:` probe stands for, outside a launched command.
#pragma once

#include <functional>

#include "probe/function_names.h"
#include "probe/syntax.h"
#include "symbols/elf/markers.h"
#include "target/code/file_view.h"

namespace sonde {

struct ProgramObject {
  ObjectNames names;
  std::unique_ptr<ObjectCode> code;
  std::string root;  // The folder beneath which its debug files may be, as FileView::root().
};

// `object` is a path; or the name of something that the view's process has loaded, of a library that the
// loader knows, or of a command. If it is empty, it is all that the process has loaded.
Result<std::vector<ProgramObject>> find_objects(const std::string& object, const FileView& view);
Result<ProgramObject> read_loaded_object(const CodeMapping& loaded, const FileView& view);
// Looks only among what the view's process has loaded. The result is empty if nothing there has the name.
Result<std::vector<ProgramObject>> find_loaded_objects(const std::string& object, const FileView& view);
// Finds objects for a system-wide run, each with the replaced versions that processes are still running.
Result<std::vector<ProgramObject>> find_objects_everywhere(const std::string& object);
// Finds objects for a command that has yet to run, looking first in its program's RPATH and RUNPATH.
Result<std::vector<ProgramObject>> find_objects_of_command(const std::string& object,
                                                           const std::string& program);

// Visits the program, and then the libraries that it is linked with, for as long as `visit` returns true.
void for_each_startup_object(const std::string& program, const std::function<bool(ProgramObject)>& visit);

// Whether a probe without an object would select any function of this one.
bool has_own_function(const ProgramObject& object, const std::string& pattern);

// The error says what is known: that the function exists only inlined, the near matches, any stripped file.
Error no_program_function(const std::string& pattern, std::span<const ProgramObject> objects);

bool matches_marker(const Probe& probe, const Marker& marker);
std::vector<Marker> match_markers(const ProgramObject& object, const Probe& probe);
Error no_marker(const Probe& probe, std::span<const ProgramObject> objects);
// `names` are those of the markers that there are, each as PROVIDER:NAME.
Error no_marker_among(const Probe& probe, std::span<const std::string> names);

}  // namespace sonde
