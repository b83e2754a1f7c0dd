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

// Reading the kernel's symbols takes longer than the rest of the set-up, so it is done only when needed.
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

// Records an instance's pages. The pump's threads move them, so polling has only to save the threads' names.
class PageRecorder final : public LiveSource {
 public:
  PageRecorder(const FtraceRequest& request, PageSink& output, const Tracefs& tracefs, StopSignals& signals)
      : request_(request),
        tracefs_(tracefs),
        sink_(output),
        live_(request.launch, {.threads = request.threads}, request.duration, signals) {}

  Result<FtraceRun> run() {
    const CpuWatch watch;
    cpus_ = TRY(online_cpus());
    ftrace::Settings settings = request_.settings;
    TRY(sink_.take_filters(settings, tracefs_, result_.notes));
    instance_ = TRY(ftrace::Instance::create(tracefs_, std::move(settings)));
    // The command starts the trace itself, so that nothing of sonde's comes before its exec.
    live_.launch().last_step = [this] { return instance_->start(); };
    if (request_.follows_command && request_.settings.follows_children) live_.ask_perf_about_survivors();
    result_.ending = TRY(live_.run({this}));
    result_.ending.note_survivors(result_.notes, "have the command wait for them");
    watch.note_arrivals("recorded", result_.notes);
    finish();
    return std::move(result_);
  }

 private:
  Result<void> attach(pid_t command) override {
    const KernelDescription description = TRY(describe(request_, tracefs_, *instance_, cpus_));
    if (!description.kallsyms.empty() && !shows_addresses(description.kallsyms))
      result_.notes.push_back("the recording cannot name functions: " + why_addresses_are_hidden());
    std::vector<pid_t> threads = request_.threads;
    if (request_.follows_command) threads.push_back(command);
    TRY(threads.empty() ? instance_->trace_all_but_sonde() : instance_->trace_only(threads));
    TRY(sink_.begin(description));
    pump_ = TRY(ftrace::PagePump::start(*instance_, cpus_, sink_));
    if (threads.empty()) TRY(instance_->leave_out_new_threads());
    return {};
  }

  Result<void> start(pid_t command) override {
    if (command == 0) instance_->start();
    if (request_.when_ready) request_.when_ready();
    return {};
  }

  Clock::time_point poll(Clock::time_point now) override {
    if (now - live_.start_time() >= 1s) names_saved_ = save_names();
    if (!names_saved_ || pump_->has_failed()) live_.end(RunEnding::Cause::abandoned);
    return Clock::now() + 1s;
  }

  void stop() override { instance_->stop(); }

  Result<void> save_names() { return sink_.set_names(TRY(tracefs_.read("saved_cmdlines"))); }

  void keep_first_error(const Result<void>& done) {
    if (!done && result_.errors.empty()) result_.errors.push_back(done.error().message);
  }

  void finish() {
    keep_first_error(pump_->finish());
    keep_first_error(names_saved_ ? save_names() : names_saved_);
    std::vector<std::string> statistics;
    for (const int cpu : cpus_) {
      Result<std::string> text = instance_->read(fmt::format("per_cpu/cpu{}/stats", cpu));
      statistics.push_back(fmt::format("CPU: {}\n{}", cpu, text ? text.take() : ""));
      result_.events += instance_->statistic(cpu, "read events");
      result_.losses.add(Loss::dropped_events, instance_->dropped(cpu));
    }
    result_.events -= std::min(result_.events, sink_.removed());
    // Removing the instance waits for the kernel, and so can overlap with finishing the file.
    Result<void> closed;
    const auto close = [&] { closed = instance_->close(); };
    std::thread closer = start_thread(close);
    if (result_.errors.empty()) keep_first_error(sink_.finish(statistics));
    if (closer.joinable()) {
      closer.join();
    } else {
      close();
    }
    if (!closed) result_.errors.push_back(closed.error().message);
  }

  const FtraceRequest& request_;
  const Tracefs& tracefs_;
  std::vector<int> cpus_;
  EventSieve sink_;
  std::unique_ptr<ftrace::Instance> instance_;
  std::unique_ptr<ftrace::PagePump> pump_;
  LiveRun live_;
  Result<void> names_saved_;
  FtraceRun result_;
};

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
  return PageRecorder{request, output, *TRY(kernel.tracefs()), signals}.run();
}

}  // namespace sonde
