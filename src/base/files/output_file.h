#pragma once

#include <memory>
#include <string>

#include "base/fd.h"
#include "base/files/sink.h"

namespace sonde {

// A file that appears whole, at finish(), or not at all; until then an older file of that name is
// untouched. A path that names a device or a pipe is written in place. Fails at once where the file
// could not be created, so call it before the work whose result it takes.
Result<std::unique_ptr<Sink>> create_output_file(const std::string& path, unsigned mode);

// A file that can be read as it grows. It is emptied only at the first flush, so a run that is refused
// leaves what it held.
enum class OldContents { replace, keep };
Result<std::unique_ptr<Sink>> create_stream_file(const std::string& path, unsigned mode, OldContents old);

// A recording, for its owner alone to write and read. An older file becomes PATH.old.
Result<Fd> create_recording_file(const std::string& path);
// Opens it for writing. Like the functions above, it refuses what another user has planted.
Result<Fd> open_pipe_or_device(const std::string& path);

// Writes to a descriptor that stays open, such as standard output.
std::unique_ptr<Sink> descriptor_sink(int fd, std::string name);

}  // namespace sonde
