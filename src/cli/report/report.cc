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
    options.text("-s,--sort", "KEYS", profile_.sort_name,
                 "Of samples: comm, pid, cpu, dso, symbol, srcline, trace. Of a profile: calls, total, self, "
                 "mean or max");
    options.text("-o,--output", "FILE", profile_.path,
                 "Write to FILE (.html, .svg, .pftrace, .parquet, .json, .jsonl, .folded, .pb.gz, .csv, or "
                 "else text); - is standard output");
    options.choice("--format", "FORMAT",
                   with_row_formats({"text", "csv", "json", "jsonl", "folded", "pprof", "svg"}),
                   profile_.format_name, "Override the extension");
    add_host_option(options, profile_.host);
    options.flag("--diff", compares_, "Compare two files, the old and then the new");
    options.flag("--normalize", normalizes_, "With --diff, scale the old figures to the sum of the new");
    samples_.add_to(options);
    log_.add_to(options, samples_.selections);
    options.begin_group("Of profiles, and --summary");
    profile_.add_view_options(options);
  }

  int run(std::vector<std::string> files) {
    if (input_) files.push_back(*input_);
    if (compares_) return report_difference(files, {log_, samples_, profile_}, normalizes_);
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
    const ReportInput input = TRY(ReportInput::open(path));
    if (profile_.path && input.is_at(*profile_.path))
      return fail(error("-o would replace {}, which is the file to read", printable(path)), kUsageError);
    if (const std::optional<int> status = TRY(report_trace(input, {log_, samples_, profile_})))
      return *status;
    const bool is_recording = input.has_samples();
    std::variant<Stacks, Profile> totals;
    if (!is_recording) totals = TRY(input.read_totals(samples_.wanted_events()));
    if (const std::string option = log_.first_given(samples_.selections); !option.empty())
      return fail(error("{} is for trace.dat and ftrace's text, and this file is {}", option,
                        input.kind == ReportInput::Kind::perf_data ? "a perf.data" : "neither"),
                  kUsageError);
    // -e has done its work.
    if (!is_recording) samples_.selections.clear();
    std::visit([&](auto& read) { read.run.file = input.name(); }, totals);
    if (Profile* profile = std::get_if<Profile>(&totals)) return report_profile(*profile);
    if (!is_recording && !std::get<Stacks>(totals).are_samples && profile_.limit())
      return fail(error("--limit does not apply to a tree of callers; use --percent-limit"), kUsageError);
    return with_stack_options(is_recording, [&](SampleReport& report) {
      return is_recording ? report_samples(input, report) : report_stacks(std::get<Stacks>(totals), report);
    });
  }

  Result<void> check_stack_options(const SampleReport& report, bool is_recording) const {
    using Format = StackOutput::Format;
    const Format format = report.output.format();
    if (profile_.presentation().tree || profile_.per_thread())
      return error("{} is for a profile of times, and this file holds call stacks",
                   profile_.per_thread() ? "--per-thread" : "--tree");
    if (const std::string option = samples_.first_given(SampleOptions::Group::recording);
        !option.empty() && !is_recording)
      return error("{} needs a perf.data file, or the text of perf script", option);
    const std::string shaping = profile_.sort_name ? "--sort"
                                : profile_.limit() ? "--limit"
                                                   : samples_.first_given(SampleOptions::Group::table);
    if (!shaping.empty() && (format != Format::text || samples_.events))
      return error("{} shapes the table, which this output is not", shaping);
    if (format != Format::text &&
        (samples_.header || samples_.header_only || (samples_.events && !report.output.holds_each_sample())))
      return error("{} is printed as text", samples_.events ? "--events" : "--header");
    if (samples_.nanoseconds && !samples_.events) return error("--ns is for --events");
    TRY(samples_.time_ranges());
    TRY(samples_.places());
    return {};
  }

  Result<int> with_stack_options(bool is_recording, const std::function<Result<void>(SampleReport&)>& body) {
    Result<SampleTableStyle> style = samples_.style(profile_.sort_name);
    if (!style) return fail(style.error(), kUsageError);
    style->most_rows = profile_.limit().value_or(0);
    Result<StackOutput> output = StackOutput::open(
        {profile_.path, profile_.format_name, profile_.host},
        is_recording ? StackOutput::Source::samples : StackOutput::Source::totals, STDOUT_FILENO);
    if (!output) return fail(output.error(), output.error().os_code == 0 ? kUsageError : kFailure);
    SampleReport report{samples_, style.take(), output.take()};
    if (const Result<void> checked = check_stack_options(report, is_recording); !checked)
      return fail(checked.error(), kUsageError);
    report.output.allow_paging();
    TRY(body(report));
    return 0;
  }

  Result<int> report_profile(Profile& profile) {
    for (const auto group : {SampleOptions::Group::table, SampleOptions::Group::recording}) {
      if (const std::string option = samples_.first_given(group); !option.empty())
        return fail(error("{} is for samples, and this file is a profile", option), kUsageError);
    }
    if (const Result<void> checked = profile_.check_options(); !checked)
      return fail(checked.error(), kUsageError);
    TRY(profile_.check_figures(profile.run));
    if (!profile_.per_thread()) merge_threads(profile);
    TRY(profile_.open(STDOUT_FILENO, profile.run.host));
    TRY(profile_.write(profile, ProfileOutput::Paging::allowed));
    return 0;
  }

  std::optional<std::string> input_;
  bool compares_ = false;
  bool normalizes_ = false;
  ProfileOutput profile_;
  SampleOptions samples_;
  LogOptions log_;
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
