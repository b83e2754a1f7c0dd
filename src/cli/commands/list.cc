#include "cli/commands.h"
#include "cli/output/destination.h"
#include "format/json/reports.h"
#include "probe/listing.h"
#include "view/text/listing_text.h"

namespace sonde {
namespace {

constexpr const char* kListExamples = R"(  sonde list sw
  sonde list -v 'sched:sched_w*'
  sonde list -v 'kernel:vfs_*'
  sonde list 'user:libc:*alloc' 'syscall:%network'
  sonde list -p 1234 'user:*'

Kinds: tracepoint, hw, sw, cache and pmu, as in perf; tracers, options and clocks, of ftrace.
)";

struct ListOptions {
  bool detailed = false;
  std::optional<uint64_t> pid;
  Destination destination;
};

Result<void> list(ListOptions& given, const std::vector<std::string>& words) {
  TRY(given.destination.open("a list"));
  RunningKernel kernel;
  const FileView view = given.pid ? TRY(FileView::of_process(static_cast<pid_t>(*given.pid))) : FileView{};
  Lister lister{kernel, view, given.detailed};
  if (words.empty()) lister.add_events();
  for (const std::string& word : words) TRY(lister.add(word));
  const Listing listing = lister.take();
  Sink& out = given.destination.sink();
  given.destination.is_json() ? write_listing_json(out, listing) : write_listing(out, listing);
  TRY(finish_output(out));
  for (const std::string& note : listing.notes) tell_user("Note: " + note);
  return {};
}

}  // namespace

int list_command(Arguments arguments) {
  Options options{"list", "[OPTIONS] [KIND|PATTERN]...",
                  "Show what can be probed; by default, every counter and tracepoint.", kListExamples,
                  Options::Words::anywhere};
  ListOptions given;
  options.flag("-v,--verbose,--details", given.detailed, "Show fields, prototypes and encodings");
  options.count("-p,--pid", given.pid, 1, INT32_MAX, "Find programs and libraries as this process sees them");
  given.destination.add_options(options);
  options.refuse("-j,--json", "use --format json");
  options.refuse("-d,--desc,--no-desc,--long-desc,--deprecated,--unit,--cputype,--raw-dump,--debug",
                 "sonde has no vendor's table of events; `sonde list pmu` shows those that the kernel names");
  return with_words(options, arguments,
                    [&](const std::vector<std::string>& words) { return status_of(list(given, words)); });
}

}  // namespace sonde
