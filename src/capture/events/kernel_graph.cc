#include "capture/events/kernel_graph.h"

#include <unistd.h>

#include "capture/ftrace/ftrace_run.h"
#include "kernel/cpus.h"
#include "kernel/rights.h"

namespace sonde {

KernelGraph::KernelGraph(const Scope& scope, RunningKernel& kernel, CallNester& calls)
    : scope_(scope),
      kernel_(kernel),
      calls_(calls),
      decoder_(types_,
               {[&kernel]() -> const KernelSymbols* {
                  const Result<KernelSymbols*> symbols = kernel.symbols();
                  return symbols ? *symbols : nullptr;
                },
                [&kernel](std::string_view module) {
                  const Result<const Btf*> types = kernel.types(module);
                  return types ? *types : nullptr;
                }},
               {}) {}

Result<std::unique_ptr<KernelGraph>> KernelGraph::create(ftrace::Settings settings, const Scope& scope,
                                                         Launch& launch, RunningKernel& kernel,
                                                         CallNester& calls) {
  const Tracefs& tracefs = *TRY(kernel.tracefs());
  if (!TRY(kernel.symbols())->has_addresses()) return Error{why_addresses_are_hidden()};
  settings.tracer = ftrace::kGraphTracer;
  settings.clock = "mono";
  std::unique_ptr<KernelGraph> made{new KernelGraph{scope, kernel, calls}};
  made->instance_ = TRY(ftrace::Instance::create(tracefs, std::move(settings)));
  for (const std::string& format : TRY(tracer_formats(tracefs))) made->types_.add_format("ftrace", format);
  if (scope.is_command()) launch.last_step = [&instance = *made->instance_] { return instance.start(); };
  return made;
}

Result<void> KernelGraph::attach(pid_t command) {
  const std::vector<pid_t> threads =
      scope_.is_command() ? std::vector{command} : TRY(threads_to_join(scope_));
  if (threads.empty() && scope_.cpus.empty()) return error("the target has ended");
  TRY(threads.empty() ? instance_->trace_all_but_sonde() : instance_->trace_only(threads));
  for (const int cpu : TRY(online_cpus())) {
    Fd file = TRY(instance_->open_pages(cpu));
    cpus_.push_back({cpu, std::move(file)});
  }
  return {};
}

Result<void> KernelGraph::start(pid_t /*command*/) {
  if (!scope_.is_command()) instance_->start();
  return {};
}

void KernelGraph::fetch() {
  const uint32_t size = instance_->page_size();
  fetched_until_ = static_cast<uint64_t>(Clock::now_ns());
  named_.clear();
  for (Cpu& cpu : cpus_) {
    // A page that begins after `fetched_until_` shows that all earlier records have been read.
    for (uint64_t start = 0; start < fetched_until_;) {
      std::string page(size, '\0');
      if (::read(cpu.file.get(), page.data(), size) <= 0) break;
      start = RawRecord{as_bytes(page)}.number(0, 8);
      cpu.pages.push_back(std::move(page));
    }
    if (!cpu.has_record) cpu.has_record = next(cpu);
  }
}

bool KernelGraph::next(Cpu& cpu) const {
  while (!cpu.page.next()) {
    if (cpu.pages.empty()) return false;
    cpu.current = std::move(cpu.pages.front());
    cpu.pages.pop_front();
    cpu.page = {as_bytes(cpu.current), {instance_->page_size()}};
  }
  return true;
}

void KernelGraph::deliver(const Cpu& cpu) {
  const RawRecord record = cpu.page.record();
  if (const auto tid = static_cast<int32_t>(record.number(4, 4)); tid != 0 && named_.insert(tid).second) {
    const std::optional<std::string> name = read_setting(fmt::format("/proc/{}/comm", tid));
    const Result<std::string> names =
        name ? fmt::format("{} {}", tid, printable(*name)) : (*kernel_.tracefs())->read("saved_cmdlines");
    if (names) decoder_.add_names(*names);
  }
  event_.cpu = cpu.number;
  event_.time = cpu.page.time();
  if (decoder_.decode(record, event_)) calls_.take(event_);
}

size_t KernelGraph::advance(uint64_t time_ns) {
  if (time_ns > fetched_until_) fetch();
  for (size_t count = 0;; ++count) {
    Cpu* first = nullptr;
    for (Cpu& cpu : cpus_) {
      if (cpu.has_record && cpu.page.time() < (first != nullptr ? first->page.time() : time_ns)) first = &cpu;
    }
    if (first == nullptr) return count;
    deliver(*first);
    first->has_record = next(*first);
  }
}

Result<void> KernelGraph::finish(Losses& losses) {
  instance_->stop();
  advance(UINT64_MAX);
  calls_.finish();
  for (const Cpu& cpu : std::exchange(cpus_, {}))
    losses.add(Loss::dropped_events, instance_->dropped(cpu.number));
  return instance_->close();
}

}  // namespace sonde
