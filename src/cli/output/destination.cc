#include "cli/output/destination.h"

#include <absl/strings/match.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/files/output_file.h"
#include "base/text.h"
#include "cli/commands.h"

namespace sonde {
namespace {

std::vector<std::string> text_and_json() { return {"text", "json"}; }

}  // namespace

bool has_extension(std::string_view path, std::string_view extension) {
  return absl::EndsWithIgnoreCase({path.data(), path.size()}, {extension.data(), extension.size()});
}

Result<void> check_name_of_recording(const std::optional<std::string>& path, std::string_view kind) {
  if (format_by_extension(path.value_or(""), {"text"}, kind)) return {};
  return error("this writes a {0}, whatever its name; then `sonde report {0} -o {1}` converts it", kind,
               printable(path.value_or("")));
}

Result<std::string> format_by_extension(const std::string& path, const std::vector<std::string>& formats,
                                        std::string_view what) {
  std::vector<std::string> possible;
  for (const std::string& name : all_format_names()) {
    const std::string_view extension = format_named(name).extension;
    if (!extension.empty() && std::ranges::count(formats, name) > 0) possible.emplace_back(extension);
  }
  for (const OutputFormat& format : output_formats()) {
    for (const std::string_view extension : {format.extension, format.other_extension}) {
      if (extension.empty() || !has_extension(path, extension)) continue;
      if (std::ranges::count(formats, format.name) > 0) return std::string{format.name};
      // Text in a file of such a name would mislead whatever opens it.
      return error("{} cannot be written as {}; use {} or text", what, extension, listed(possible));
    }
  }
  return formats.front();
}

Result<const OutputFormat*> choose_format(const std::optional<std::string>& name,
                                          const std::optional<std::string>& path,
                                          const std::vector<std::string>& formats, std::string_view what) {
  if (!name) return &format_named(TRY(format_by_extension(path.value_or(""), formats, what)));
  if (std::ranges::count(formats, *name) == 0)
    return error("{} cannot be written as {}; use one of {}", what, *name, listed(formats));
  return &format_named(*name);
}

int stream_for(const std::optional<std::string>& path, int default_stream) {
  if (!path) return default_stream;
  return *path == "-" ? STDOUT_FILENO : -1;
}

Result<std::unique_ptr<Sink>> open_sink(const OutputFormat& format, const std::optional<std::string>& path,
                                        int default_stream) {
  const int stream = stream_for(path, default_stream);
  if (stream < 0)
    return create_output_file(path.value_or(""), format.is(OutputFormat::kPrivate) ? 0600 : 0666);
  if (format.is(OutputFormat::kBinary) && screen_of(stream))
    return usage_error("{} output is binary; give -o FILE{}, or redirect it", format.name, format.extension);
  return stream_sink(stream);
}

std::unique_ptr<Sink> stream_sink(int stream) {
  return descriptor_sink(stream, stream == STDOUT_FILENO ? "to standard output" : "to standard error");
}

Result<std::unique_ptr<Sink>> open_result(const std::optional<std::string>& path,
                                          const std::optional<Screen>& screen) {
  constexpr unsigned kMode = 0666;
  if (path && *path != "-") return create_output_file(*path, kMode);
  return screen ? paging_sink(STDOUT_FILENO, *screen) : stream_sink(STDOUT_FILENO);
}

bool is_worth_writing(bool has_match, const std::optional<std::string>& path) {
  return has_match || !names_file(path);
}

Result<void> finish_output(Sink& out) {
  const Result<void> written = out.finish();
  return !written && written.error().os_code == EPIPE ? Result<void>{} : written;
}

void Destination::add_options(Options& options) {
  options.text("-o,--output", "FILE", path_, "Write to FILE (.json, or else text)");
  options.choice("--format", "FORMAT", text_and_json(), format_, "Override the extension");
}

Result<void> Destination::open(std::string_view what) {
  if (!format_) format_ = TRY(format_by_extension(path_.value_or(""), text_and_json(), what));
  if (!names_file(path_) && !is_json()) screen_ = screen_of(STDOUT_FILENO);
  sink_ = TRY(open_result(path_, screen_));
  return {};
}

}  // namespace sonde
