#include "cli/output/stack_output.h"

#include <unistd.h>

#include <algorithm>

#include "base/files/output_file.h"
#include "base/progress.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/output/destination.h"
#include "format/folded/folded.h"
#include "format/json/stacks.h"
#include "format/pprof/pprof.h"
#include "model/rows/total_rows.h"
#include "view/flame_svg.h"
#include "view/page.h"
#include "view/text/remarks.h"

namespace sonde {

std::vector<std::string> StackOutput::format_names(Source source) {
  std::vector<std::string> names{"text", "json", "folded", "pprof", "html", "svg", "parquet"};
  if (source == Source::samples) names.insert(names.end(), {"jsonl", "pftrace"});
  return names;
}

Result<StackOutput> StackOutput::open(const Given& given, Source source, int default_stream) {
  const std::optional<std::string>& path = given.path;
  const std::vector<std::string> names = format_names(source);
  const std::string name =
      given.format ? *given.format : TRY(format_by_extension(path.value_or(""), names, "call stacks"));
  if (std::ranges::count(names, name) == 0)
    return error("call stacks cannot be written as {}; use one of {}", name, listed(names));
  TRY(check_host_option(given.host, name, path));
  StackOutput output;
  output.format_ = static_cast<Format>(std::ranges::find(names, name) - names.begin());
  output.source_ = source;
  if (output.has_rows()) {
    output.row_request_ = {name, path, given.host, "", source == Source::live, 0666, default_stream};
    if (source == Source::live) TRY(output.rows(""));
    return output;
  }
  if (path && *path != "-") {
    output.sink_ = TRY(create_output_file(*path, output.format_ == Format::pprof ? 0600 : 0666));
    return output;
  }
  output.stream_ = path ? STDOUT_FILENO : default_stream;
  output.screen_ = screen_of(output.stream_);
  if (output.format_ == Format::pprof && output.screen_)
    return error("pprof output is binary; give -o FILE.pb.gz, or redirect it");
  output.sink_ = stream_sink(output.stream_);
  return output;
}

void StackOutput::allow_paging() {
  if (screen_ && format_ == Format::text) sink_ = paging_sink(stream_, *screen_);
}

Result<RowSink*> StackOutput::rows(const std::string& recorded_host) {
  row_request_.recorded_host = recorded_host;
  if (!rows_) rows_ = TRY(open_rows(row_request_));
  return rows_.get();
}

Result<void> StackOutput::write(Stacks& stacks) {
  const Progress progress{"writing the result"};
  if (has_rows()) {
    add_stack_rows(*TRY(rows(stacks.run.host)), stacks);
    return {};
  }
  if (format_ == Format::json) {
    write_stacks_json(*sink_, stacks);
    return {};
  }
  merge_kinds_of_core(stacks);
  std::erase_if(stacks.sets,
                [&](const StackSet& set) { return stacks.sets.size() > 1 && set.stacks().empty(); });
  if (stacks.sets.empty()) stacks.sets.emplace_back();
  if (format_ == Format::html) {
    write_page(*sink_, {stacks.run, as_profiles(stacks)});
    return {};
  }
  if (stacks.sets.size() > 1)
    stacks.run.notes.push_back(fmt::format("this format holds one event, and has {}; --event picks another",
                                           stacks.sets.front().event));
  const Profile profile = as_profile(stacks, stacks.sets.front());
  if (format_ == Format::pprof) return write_pprof(*sink_, profile);
  format_ == Format::svg ? write_flame_svg(*sink_, profile) : write_folded(*sink_, profile);
  return {};
}

Result<void> StackOutput::finish(RunFacts run, bool has_told) {
  TRY(has_rows() ? finish_rows(*TRY(rows(run.host)), run) : finish_output(*std::exchange(sink_, nullptr)));
  const bool would_spoil = stream_ == STDERR_FILENO && format_ != Format::text && format_ != Format::folded &&
                           format_ != Format::jsonl;
  if ((has_told && stream_ >= 0) || would_spoil) return {};
  for (const Remark& caveat : caveats(run.losses, run.notes)) tell_user(caveat.text);
  return {};
}

}  // namespace sonde
