#include "capture/ftrace/ftrace_run.h"

#include <unistd.h>

#include "base/text.h"
#include "base/thread.h"
#include "capture/ftrace/event_sieve.h"
#include "engine/ftrace/page_pump.h"
#include "kernel/cpu_watch.h"
#include "kernel/cpus.h"
#include "kernel/rights.h"

namespace sonde {
namespace {

using namespace std::chrono_literals;

// Reading the kernel's symbols takes longer than all else at the start.
bool needs_symbols(const ftrace::Settings& settings, const KernelDescription& description) {
  for (const auto& [system, formats] : description.formats) {
    for (const std::string& format : formats) {
      for (const char* conversion : {"%ps", "%pS", "%pf", "%pF", "%pB"}) {
        if (format.find(conversion) != std::string::npos) return true;
      }
    }
  }
  return settings.tracer != "nop" || !settings.options.empty();
}

Result<void> add_types(KernelDescription& description) {
  const std::string folder = "/sys/kernel/btf/";
  Result<std::string> own = read_file(folder + "vmlinux");
  if (!own) return error("{}; the kernel needs CONFIG_DEBUG_INFO_BTF", own.error().message);
  description.btf = own.take();
  for (const std::string& name : names_in_folder(folder)) {
    if (Result<std::string> types = name != "vmlinux" ? read_file(folder + name) : Error{})
      description.module_btf[name] = types.take();
  }
  return {};
}

// The first lines may be per-CPU variables, whose addresses do begin at zero.
bool shows_addresses(std::string_view kallsyms) {
  const std::string_view lines = trimmed(kallsyms);
  const std::string_view last = lines.substr(lines.rfind('\n') + 1);
  return last.find_first_not_of('0') != last.find(' ');
}

Result<KernelDescription> describe(const FtraceRequest& request, const Tracefs& tracefs,
                                   const ftrace::Instance& instance, const std::vector<int>& cpus) {
  KernelDescription made{instance.page_size(), static_cast<uint32_t>(cpus.back()) + 1};
  made.header_page = TRY(instance.read("events/header_page"));
  made.header_event = TRY(instance.read("events/header_event"));
  made.trace_clock = TRY(instance.read("trace_clock"));
  if (Result<std::string> strings = tracefs.read("printk_formats")) made.printk_formats = strings.take();
  made.own_formats = TRY(tracer_formats(tracefs));
  for (const ftrace::Settings::Event& event : request.settings.events)
    made.formats[event.tracepoint.system].push_back(
        TRY(tracefs.read(event_file(event.tracepoint, "format"))));
  if (needs_symbols(request.settings, made)) made.kallsyms = TRY(read_file("/proc/kallsyms"));
  if (request.keeps_types) TRY(add_types(made));
  return made;
}

}  // namespace

Result<std::vector<std::string>> tracer_formats(const Tracefs& tracefs) {
  std::vector<std::string> formats;
  for (const std::string& name : names_in_folder(tracefs.root() + "/events/ftrace")) {
    const std::string file = event_file({"ftrace", name}, "format");
    if (tracefs.has(file)) formats.push_back(TRY(tracefs.read(file)));
  }
  return formats;
}

Result<FtraceRun> run_ftrace(const FtraceRequest& request, PageSink& output, RunningKernel& kernel,
                             StopSignals& signals) {
  const Tracefs& tracefs = *TRY(kernel.tracefs());
  const CpuWatch watch;
  const std::vector<int> cpus = TRY(online_cpus());
  FtraceRun run;
  EventSieve sink{output};
  ftrace::Settings settings = request.settings;
  TRY(sink.take_filters(settings, tracefs, run.notes));
  const std::unique_ptr<ftrace::Instance> instance =
      TRY(ftrace::Instance::create(tracefs, std::move(settings)));
  std::unique_ptr<ftrace::PagePump> pump;
  run.notes.insert(run.notes.end(), instance->notes().begin(), instance->notes().end());
  Launch launch = request.launch;
  // The command starts the trace itself, so that nothing of sonde's comes before its exec.
  launch.last_step = [&] { return instance->start(); };
  launch.before_exec = [&](pid_t command) -> Result<void> {
    const KernelDescription description = TRY(describe(request, tracefs, *instance, cpus));
    if (!description.kallsyms.empty() && !shows_addresses(description.kallsyms))
      run.notes.push_back("the recording cannot name functions: " + why_addresses_are_hidden());
    std::vector<pid_t> threads = request.threads;
    if (request.follows_command) threads.push_back(command);
    TRY(threads.empty() ? instance->trace_all_but_sonde() : instance->trace_only(threads));
    TRY(sink.begin(description));
    pump = TRY(ftrace::PagePump::start(*instance, cpus, sink));
    if (threads.empty()) TRY(instance->leave_out_new_threads());
    if (command == 0) instance->start();
    return {};
  };

  RunLoop loop{signals};
  if (request.follows_command && request.settings.follows_children) loop.ask_perf_about_survivors();
  run.command = TRY(loop.begin(launch, {.threads = request.threads}));
  if (request.when_ready) request.when_ready();
  const Clock::time_point end = time_after(Clock::now(), request.duration.value_or(Seconds::max()));
  const auto save_names = [&]() -> Result<void> {
    return sink.set_names(TRY(tracefs.read("saved_cmdlines")));
  };
  Result<void> status;
  RunLoop::Woken woken = RunLoop::Woken::deadline;
  while (status && !pump->has_failed() && woken == RunLoop::Woken::deadline && Clock::now() < end) {
    woken = loop.wait(std::min(Clock::now() + 1s, end));
    if (woken == RunLoop::Woken::deadline) status = save_names();
  }
  instance->stop();
  loop.add_notes(run.notes, "have the command wait for them");
  watch.note_arrivals("recorded", run.notes);
  run.was_stopped = woken != RunLoop::Woken::target_ended && status && !pump->has_failed();

  const auto note = [&](const Result<void>& done) {
    if (!done && run.errors.empty()) run.errors.push_back(done.error().message);
  };
  note(pump->finish());
  note(status ? save_names() : status);
  std::vector<std::string> statistics;
  for (const int cpu : cpus) {
    Result<std::string> text = instance->read(fmt::format("per_cpu/cpu{}/stats", cpu));
    statistics.push_back(fmt::format("CPU: {}\n{}", cpu, text ? text.take() : ""));
    run.events += instance->statistic(cpu, "read events");
    run.losses.add(Loss::dropped_events, instance->dropped(cpu));
  }
  run.events -= std::min(run.events, sink.removed());
  // Undoing waits for the kernel, and finishing the file for the disk and the CPUs.
  Result<void> closed;
  const auto close = [&] { closed = instance->close(); };
  std::thread closer = start_thread(close);
  if (run.errors.empty()) note(sink.finish(statistics));
  if (closer.joinable()) {
    closer.join();
  } else {
    close();
  }
  if (!closed) run.errors.push_back(closed.error().message);
  return run;
}

}  // namespace sonde
