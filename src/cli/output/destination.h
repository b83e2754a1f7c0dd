// -o and --format: where a result goes, and in which form.
#pragma once

#include <memory>

#include "cli/options/options.h"
#include "view/terminal.h"

namespace sonde {

bool has_extension(std::string_view path, std::string_view extension);  // In either case.

// Fails if -o names a format other than the recording's own, which is `kind`.
Result<void> check_name_of_recording(const std::optional<std::string>& path, std::string_view kind);

// The format that -o's extension stands for among `formats`, whose first is text. A format that sonde knows
// and that `what` cannot be written in is an error.
Result<std::string> format_by_extension(const std::string& path, const std::vector<std::string>& formats,
                                        std::string_view what);

// For standard output or standard error.
std::unique_ptr<Sink> stream_sink(int stream);

// The file that -o names, which appears whole. Otherwise standard output, through a pager if `screen` is
// given.
Result<std::unique_ptr<Sink>> open_result(const std::optional<std::string>& path,
                                          const std::optional<Screen>& screen);

// A run in which no probe matched has an empty result, for which an earlier file is not given up.
bool is_worth_writing(bool has_match, const std::optional<std::string>& path);

// Completes the output. A reader that has seen enough, such as head or a pager, is no failure.
Result<void> finish_output(Sink& out);

// For commands whose whole result is text or JSON on standard output.
class Destination {
 public:
  void add_options(Options& options);
  // After parsing.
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
