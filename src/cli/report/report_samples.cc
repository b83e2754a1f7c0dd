#include "cli/report/report_samples.h"

#include <unistd.h>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/output/stack_output.h"
#include "format/json/stacks.h"
#include "recording/sample_reader.h"
#include "view/browser.h"
#include "view/text/callers_text.h"
#include "view/text/sample_text.h"

namespace sonde {
namespace {

struct StackReport {
  const SampleOptions& options;
  SampleTableStyle style;
  StackOutput output;
};

Result<void> check_stack_options(const ReportOptions& given, const StackOutput& output,
                                 StackOutput::Source source) {
  const SampleOptions& samples = given.samples;
  if (given.output.presentation().tree || given.output.per_thread())
    return error("{} is for a profile of times, and this file holds call stacks",
                 given.output.per_thread() ? "--per-thread" : "--tree");
  if (const std::string option = samples.first_given(SampleOptions::Group::recording);
      !option.empty() && source != StackOutput::Source::samples)
    return error("{} needs a perf.data file, or the text of perf script", option);
  std::string table_option = samples.first_given(SampleOptions::Group::table);
  if (given.output.limit()) table_option = "--limit";
  if (given.output.sort_name) table_option = "--sort";
  if (!table_option.empty() && (!output.is_text() || samples.events))
    return error("{} shapes the table, which this output is not", table_option);
  if (!output.is_text() &&
      (samples.header || samples.header_only || (samples.events && !output.holds_each_sample())))
    return error("{} is printed as text", samples.events ? "--events" : "--header");
  if (samples.nanoseconds && !samples.events) return error("--ns is for --events");
  TRY(samples.selection());
  return {};
}

// Checks the options and opens the output, and then calls `write`. Yields the exit status.
int with_stack_report(const ReportOptions& given, StackOutput::Source source,
                      const std::function<Result<void>(StackReport&)>& write) {
  Result<SampleTableStyle> style = given.samples.style(given.output.sort_name);
  if (!style) return fail(style.error(), kUsageError);
  style->most_rows = given.output.limit().value_or(0);
  Result<StackOutput> output = StackOutput::open(
      {given.output.path, given.output.format_name, given.output.host}, source, STDOUT_FILENO);
  if (!output) return fail(output.error(), output.error().os_code == 0 ? kUsageError : kFailure);
  if (const Result<void> checked = check_stack_options(given, *output, source); !checked)
    return fail(checked.error(), kUsageError);
  output->allow_paging();
  // The output is closed before an error is told, so that a pager has ended by then.
  const Result<void> written = [&] {
    StackReport report{given.samples, style.take(), output.take()};
    return write(report);
  }();
  return status_of(written);
}

void write_header(Sink& out, const SampleSource& source) {
  out.write("# ========\n");
  for (const auto& [label, text] : source.description()) out.print("# {} : {}\n", label, printable(text));
  out.write("# ========\n");
}

Result<void> write_sample_lines(SampleReader& reader, StackReport& report) {
  Sink& out = report.output.sink();
  SampleSource& source = reader.source();
  const FrameDetail detail = report.options.detail(report.style);
  SampleText text{out, source.binaries(), detail, report.options.nanoseconds};
  SampleLines json{out, source.binaries(), detail};
  const bool is_text = report.output.is_text();
  bool owes_header = report.options.header;
  Result<void> read = reader.read_all([&](const Sample& sample) {
    if (std::exchange(owes_header, false)) write_header(out, source);
    const std::vector<SampledEvent>& events = source.events();
    if (!reader.selects(sample, events[sample.event])) return true;
    if (is_text) {
      text.write(sample, events);
    } else {
      json.write(sample, events[sample.event]);
    }
    return !out.failed();
  });
  if (read) return reader.check_selection();
  // The lines before any damage are worth having.
  out.flush();
  return read;
}

Result<void> write_stacks(Stacks& stacks, StackReport& report) {
  StackOutput& output = report.output;
  std::vector<SampleKey>& keys = report.style.order.keys;
  if (keys.empty()) keys = {SampleKey::comm, SampleKey::dso, SampleKey::symbol};
  if (!output.is_text()) {
    TRY(output.write(stacks));
  } else if (!stacks.are_samples) {
    write_callers(output.sink(), stacks,
                  {std::nullopt,
                   report.options.percent_limit ? std::optional{report.style.least_percent} : std::nullopt},
                  output.screen());
    return output.finish(stacks.run, true);
  } else {
    const bool browses =
        output.screen() && ::isatty(STDIN_FILENO) != 0 && !report.options.stdio && !report.options.header;
    if (!browses || !browse_samples(stacks, report.style))
      write_sample_tables(output.sink(), stacks, report.style);
  }
  return output.finish(stacks.run, false);
}

Result<void> write_samples(const InputFile& input, const ReportOptions& given, StackReport& report) {
  StackOutput& output = report.output;
  Selection selection = TRY(given.samples.selection());
  SampleReader reader = TRY(SampleReader::open(input, given.reading(report.style), std::move(selection)));
  if (given.samples.header_only) {
    // A pipe's header is complete only by its first sample.
    TRY(reader.read_all([](const Sample&) { return false; }));
    write_header(output.sink(), reader.source());
    return output.finish({}, true);
  }
  if (output.has_rows()) {
    TRY(reader.add_rows([&](const std::string& host) { return output.rows(host); }));
    return output.finish(reader.source().facts(), false);
  }
  if (given.samples.events || output.holds_each_sample()) {
    TRY(write_sample_lines(reader, report));
    return output.finish(reader.source().facts(), false);
  }
  Stacks stacks = TRY(reader.stacks(report.style.order.keys, output.is_text()));
  if (given.samples.header) write_header(output.sink(), reader.source());
  stacks.run.file = input.name();
  return write_stacks(stacks, report);
}

}  // namespace

int report_samples(const InputFile& input, const ReportOptions& given) {
  return with_stack_report(given, StackOutput::Source::samples,
                           [&](StackReport& report) { return write_samples(input, given, report); });
}

int report_stacks(Stacks& stacks, const ReportOptions& given) {
  if (!stacks.are_samples && given.output.limit())
    return fail(error("--limit does not apply to a tree of callers; use --percent-limit"), kUsageError);
  return with_stack_report(given, StackOutput::Source::totals,
                           [&](StackReport& report) { return write_stacks(stacks, report); });
}

}  // namespace sonde
