#include <unistd.h>

#include "base/progress.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/report/report_diff.h"
#include "cli/report/report_log.h"
#include "cli/report/report_samples.h"

namespace sonde {
namespace {

constexpr const char* kReportExamples = R"(  sonde report
  sonde report --stdio --no-children --sort dso,symbol
  sonde report perf.data --events
  sonde report perf.data -o stacks.folded
  sonde report perf-script.txt.gz -o flames.html
  sonde report trace.dat -e sched_switch --filter 'prev_state == 2'
  sonde report trace.dat --summary --tree
  sonde report trace.dat -o trace.html
  sonde report trace.dat -e sched_switch -o switches.parquet
  sonde report app.pb.gz --tree --limit 40
  sonde report --diff old.pb.gz new.pb.gz
)";

class Report {
 public:
  void add_options(Options& options) {
    options.text("-i,--input", "FILE", input_,
                 "The file to read, if it is not given as a word; - is standard input");
    options.text("-s,--sort", "KEYS", given_.output.sort_name,
                 "Of samples: comm, pid, cpu, dso, symbol, srcline, trace. Of a profile: calls, total, self, "
                 "mean or max");
    options.text("-o,--output", "FILE", given_.output.path,
                 "Write to FILE (.html, .svg, .pftrace, .parquet, .json, .jsonl, .folded, .pb.gz, .csv, or "
                 "else text); - is standard output");
    options.choice("--format", "FORMAT", all_format_names(), given_.output.format_name,
                   "Override the extension");
    add_host_option(options, given_.output.host);
    options.flag("--diff", compares_, "Compare two files, the old and then the new");
    options.flag("--normalize", normalizes_, "With --diff, scale the old figures to the sum of the new");
    given_.samples.add_to(options);
    given_.log.add_to(options, given_.samples.selections);
    options.begin_group("Of profiles, and --summary");
    given_.output.add_view_options(options);
  }

  int run(std::vector<std::string> files) {
    if (input_) files.push_back(*input_);
    if (compares_) return report_difference(files, given_, normalizes_);
    if (normalizes_) return fail(error("--normalize is for --diff"), kUsageError);
    if (files.size() > 1)
      return fail(error("report reads one file, and {} were given; --diff compares two", files.size()),
                  kUsageError);
    const Result<std::string> path = files.empty() ? default_recording() : files.front();
    if (!path) return fail(path.error(), kUsageError);
    const Result<int> status = read(*path);
    return status ? *status : fail(status.error());
  }

 private:
  Result<int> read(const std::string& path) {
    const Progress progress{"reading " + path};
    const InputFile input = TRY(InputFile::open(path, tell_user));
    if (given_.output.path && input.is_at(*given_.output.path))
      return fail(error("-o would replace {}, which is the file to read", printable(path)), kUsageError);
    if (std::optional<LogReader> log = TRY(LogReader::open(input, given_.reading())))
      return report_log(*log, given_);
    std::optional<SavedTotals> totals;
    if (!holds_samples(input)) totals = TRY(read_totals(input, given_.reading()));
    if (const std::string option = given_.log.first_given(given_.samples.selections); !option.empty())
      return fail(error("{} is for trace.dat and ftrace's text, and this file is {}", option,
                        has_binary_format(input) ? fmt::format("a {}", input.format->name) : "neither"),
                  kUsageError);
    if (!totals) return report_samples(input, given_);
    // -e has already chosen among the totals, so it is no longer a condition on samples.
    given_.samples.selections.clear();
    std::visit([&](auto& read) { read.run.file = input.name(); }, *totals);
    if (Stacks* stacks = std::get_if<Stacks>(&*totals)) return report_stacks(*stacks, given_);
    return report_profile(std::get<Profile>(*totals));
  }

  Result<int> report_profile(Profile& profile) {
    for (const auto group : {SampleOptions::Group::table, SampleOptions::Group::recording}) {
      if (const std::string option = given_.samples.first_given(group); !option.empty())
        return fail(error("{} is for samples, and this file is a profile", option), kUsageError);
    }
    if (const Result<void> checked = given_.output.check_options(); !checked)
      return fail(checked.error(), kUsageError);
    TRY(given_.output.check_figures(profile.run));
    if (!given_.output.per_thread()) merge_threads(profile);
    TRY(given_.output.open(STDOUT_FILENO, profile.run.host));
    TRY(given_.output.write(profile, ProfileOutput::Paging::allowed));
    return 0;
  }

  std::optional<std::string> input_;
  bool compares_ = false;
  bool normalizes_ = false;
  ReportOptions given_;
};

}  // namespace

int report_command(Arguments arguments) {
  Options options{"report", "[OPTIONS] [FILE]", "Show a recording or a saved profile, or convert it.",
                  kReportExamples, Options::Words::anywhere};
  Report report;
  report.add_options(options);
  return with_words(options, SampleOptions::with_chain_modes(arguments),
                    [&](const std::vector<std::string>& files) { return report.run(files); });
}

}  // namespace sonde
