// -o and --format: where a result goes, and in which form.
#pragma once

#include <memory>

#include "cli/options/options.h"
#include "cli/output/formats.h"
#include "view/terminal.h"

namespace sonde {

// The extension may be in either case.
bool has_extension(std::string_view path, std::string_view extension);

// Whether -o was given, and is not "-".
inline bool names_file(const std::optional<std::string>& path) { return path && *path != "-"; }

// Fails if -o names a format other than the recording's own, which is `kind`.
Result<void> check_name_of_recording(const std::optional<std::string>& path, std::string_view kind);

// Yields the name of the format that the path's extension stands for, or the first of `formats` if sonde does
// not know the extension. It is an error if the format is not among `formats`. `what` names the result there.
Result<std::string> format_by_extension(const std::string& path, const std::vector<std::string>& formats,
                                        std::string_view what);

// Yields the format that --format names, or else the one that -o's extension stands for.
Result<const OutputFormat*> choose_format(const std::optional<std::string>& name,
                                          const std::optional<std::string>& path,
                                          const std::vector<std::string>& formats, std::string_view what);

// The stream that output goes to: standard output for "-o -", `default_stream` without -o, and -1 for a file.
int stream_for(const std::optional<std::string>& path, int default_stream);

// Opens the file or the stream for a profile or for stacks. A binary format is refused on a terminal.
Result<std::unique_ptr<Sink>> open_sink(const OutputFormat& format, const std::optional<std::string>& path,
                                        int default_stream);

// `stream` is standard output or standard error.
std::unique_ptr<Sink> stream_sink(int stream);

// Opens the file that -o names, which appears only once it is complete. Without one it opens standard output,
// through a pager if `screen` is given.
Result<std::unique_ptr<Sink>> open_result(const std::optional<std::string>& path,
                                          const std::optional<Screen>& screen);

// A run in which no probe matched has an empty result, which should not replace an earlier file.
bool is_worth_writing(bool has_match, const std::optional<std::string>& path);

// Completes the output. A reader that has seen enough, such as head or a pager, is no failure.
Result<void> finish_output(Sink& out);

// The options -o and --format of a command whose result is only text or JSON.
class Destination {
 public:
  void add_options(Options& options);
  // Call this after parsing. `what` names the result in errors.
  Result<void> open(std::string_view what);

  bool is_json() const { return format_ == "json"; }
  const std::optional<Screen>& screen() const { return screen_; }
  Sink& sink() { return *sink_; }

 private:
  std::optional<std::string> path_;
  std::optional<std::string> format_;
  std::optional<Screen> screen_;
  std::unique_ptr<Sink> sink_;
};

}  // namespace sonde
