#include "cli/output/stack_output.h"

#include <unistd.h>

#include <algorithm>

#include "base/progress.h"
#include "cli/commands.h"
#include "cli/output/destination.h"
#include "model/rows/total_rows.h"

namespace sonde {

std::vector<std::string> StackOutput::format_names(Source source) {
  std::vector<std::string> names = sonde::format_names(OutputFormat::kStacks);
  if (source != Source::samples) return names;
  for (const std::string& name : sonde::format_names(OutputFormat::kSamples)) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

Result<StackOutput> StackOutput::open(const Given& given, Source source, int default_stream) {
  const std::optional<std::string>& path = given.path;
  StackOutput output;
  output.format_ = TRY(choose_format(given.format, path, format_names(source), "call stacks"));
  const std::string name{output.format_->name};
  TRY(check_host_option(given.host, name, path));
  output.source_ = source;
  if (output.has_rows()) {
    output.row_request_ = {name, path, given.host, "", source == Source::live, 0666, default_stream};
    if (source == Source::live) TRY(output.rows(""));
    return output;
  }
  output.stream_ = stream_for(path, default_stream);
  output.screen_ = screen_of(output.stream_);
  output.sink_ = TRY(open_sink(*output.format_, path, default_stream));
  return output;
}

void StackOutput::allow_paging() {
  if (screen_ && is_text()) sink_ = paging_sink(stream_, *screen_);
}

Result<RowSink*> StackOutput::rows(const std::string& recorded_host) {
  row_request_.recorded_host = recorded_host;
  if (!rows_) rows_ = TRY(open_rows(row_request_));
  return rows_.get();
}

Result<void> StackOutput::write(Stacks& stacks) {
  const Progress progress{"writing the result"};
  if (!has_rows()) return write_stacks_as(*format_, *sink_, stacks);
  add_stack_rows(*TRY(rows(stacks.run.host)), stacks);
  return {};
}

Result<void> StackOutput::finish(RunFacts run, bool has_told) {
  TRY(has_rows() ? finish_rows(*TRY(rows(run.host)), run) : finish_output(*std::exchange(sink_, nullptr)));
  const bool would_spoil = stream_ == STDERR_FILENO && !format_->is(OutputFormat::kLines);
  if ((has_told && stream_ >= 0) || would_spoil) return {};
  tell_caveats(run.losses, run.notes);
  return {};
}

}  // namespace sonde
