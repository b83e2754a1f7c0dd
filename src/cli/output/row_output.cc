#include "cli/output/row_output.h"

#include <unistd.h>

#include <filesystem>

#include "base/files/output_file.h"
#include "base/progress.h"
#include "cli/commands.h"
#include "cli/output/destination.h"
#include "format/parquet/writer.h"
#include "kernel/running_kernel.h"

namespace sonde {

bool RowRequest::is_dataset() const {
  if (format != "parquet" || !names_file(path)) return false;
  std::error_code missing;
  const std::filesystem::file_status status = std::filesystem::status(path.value_or(""), missing);
  return is_directory(status) || (!is_other(status) && !has_extension(path.value_or(""), ".parquet"));
}

void add_host_option(Options& options, std::optional<std::string>& host) {
  options.text("--host", "NAME", host, "The machine's name in a Parquet dataset, in place of its own");
}

Result<void> check_host_option(const std::optional<std::string>& host, std::string_view format,
                               const std::optional<std::string>& path) {
  if (host && !RowRequest{std::string{format}, path}.is_dataset())
    return error("--host names a part of a dataset; give -o FOLDER --format parquet");
  if (host == "") return error("--host needs a name");
  return {};
}

Result<std::unique_ptr<Sink>> open_whole_output(const RowRequest& request) {
  const int stream = stream_for(request.path, request.default_stream);
  if (stream < 0) return create_output_file(request.path.value_or(""), request.mode);
  const OutputFormat& format = format_named(request.format);
  if (format.is(OutputFormat::kBinary) && (::isatty(stream) != 0 || stream == STDERR_FILENO))
    return usage_error("{} output is binary; give -o FILE{}, or -o - and redirect it", format.name,
                       format.extension);
  return stream_sink(stream);
}

Result<std::unique_ptr<RowSink>> open_rows(const RowRequest& request) {
  const std::string path = request.path.value_or("");
  if (request.is_dataset()) {
    RunFacts machine{.host = request.recorded_host};
    if (request.is_live) describe_this_machine(machine);
    const std::string host = request.given_host.value_or(machine.host);
    if (host.empty())
      tell_user("Note: the file does not name its machine, so it is host=unknown; --host NAME names it");
    return parquet_file::open_dataset(path, host.empty() ? "unknown" : host, request.mode,
                                      {request.is_live, path});
  }
  std::unique_ptr<Sink> out = TRY(open_whole_output(request));
  return format_named(request.format).open_rows(std::move(out), path, request.is_live);
}

Result<void> finish_rows(RowSink& rows, RunFacts& run) {
  const Progress progress{"writing the result"};
  const Result<void> written = rows.finish(run);
  return !written && written.error().os_code == EPIPE ? Result<void>{} : written;
}

Result<LiveOutput> LiveOutput::of_lines(Result<std::unique_ptr<Sink>> lines) {
  LiveOutput output;
  output.lines_ = TRY(std::move(lines));
  return output;
}

Result<LiveOutput> LiveOutput::of_rows(const RowRequest& request) {
  LiveOutput output;
  output.rows_ = TRY(open_rows(request));
  return output;
}

Result<void> LiveOutput::finish(RunFacts& run, const std::vector<std::string>& command) {
  using std::chrono::nanoseconds;
  if (!rows_) return finish_output(*lines_);
  describe_this_machine(run);
  run.command = command;
  run.start_unix_ns = nanoseconds{start_.time_since_epoch()}.count();
  run.elapsed_ns = nanoseconds{std::chrono::system_clock::now() - start_}.count();
  return finish_rows(*rows_, run);
}

}  // namespace sonde
