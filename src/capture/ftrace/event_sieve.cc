#include "capture/ftrace/event_sieve.h"

#include <unistd.h>

#include "base/text.h"
#include "ir/filter/kernel_filter.h"
#include "kernel/events/ring_page.h"

namespace sonde {

Result<void> EventSieve::take_filters(ftrace::Settings& settings, const Tracefs& tracefs,
                                      std::vector<std::string>& notes) {
  struct Outcome {
    bool has_fitted = false;
    std::optional<Error> first_fault;
    std::vector<std::string> misfits;
  };
  std::map<std::string, Outcome> by_filter;
  for (auto& [event, filter] : std::exchange(settings.events, {})) {
    ir::DividedFilter parts = TRY(ir::divide_filter(filter, event, tracefs, true));
    const Result<void> added =
        parts.for_sonde ? add_filter(*std::move(parts.for_sonde), event, tracefs) : Result<void>{};
    Outcome& outcome = by_filter[filter];
    if (added) {
      outcome.has_fitted = true;
      settings.events.push_back({event, std::move(parts.for_kernel)});
    } else {
      outcome.first_fault = outcome.first_fault.value_or(added.error());
      outcome.misfits.push_back(event.text());
    }
  }
  for (const auto& [filter, outcome] : by_filter) {
    if (!outcome.first_fault) continue;
    if (!outcome.has_fitted) return *outcome.first_fault;
    notes.push_back(fmt::format("the filter '{}' does not fit {}, so those are left out", filter,
                                listed(outcome.misfits, 3)));
  }
  return {};
}

// The filter is tried on a record of zeros, which shows whether it fits the event's fields.
Result<void> EventSieve::add_filter(ir::Filter filter, const Tracepoint& event, const Tracefs& tracefs) {
  if (filter.root.mentions("comm") || filter.root.mentions("pid") || filter.root.mentions("uid"))
    return error(
        "{}: ftrace's records have no pid or uid, and only the kernel can test comm, so join that test to "
        "any arithmetic with &&",
        event.text());
  types_.add_format(event.system, TRY(tracefs.read(event_file(event, "format"))));
  const std::array<uint16_t, 4> blank{static_cast<uint16_t>(TRY(tracefs.id_of(event)))};
  LoggedEvent logged;
  if (!decoder_.decode({{reinterpret_cast<const uint8_t*>(blank.data()), sizeof blank}}, logged))
    return error("{}: its format cannot be understood", event.text());
  ir::RecordedFilter compiled{std::move(filter), false};
  compiled.passes(logged);
  TRY(compiled.check());
  filters_.emplace(logged.kind, std::move(compiled));
  return {};
}

Result<void> EventSieve::begin(const KernelDescription& kernel) {
  if (!filters_.empty()) {
    page_size_ = kernel.page_size;
    for (const std::string& format : kernel.own_formats) types_.add_format("ftrace", format);
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) return os_error(errno, "cannot make a pipe");
    from_pipe_ = Fd{ends[0]};
    to_pipe_ = Fd{ends[1]};
    if (::fcntl(ends[1], F_SETPIPE_SZ, page_size_) < 0)
      return os_error(errno, "cannot make a pipe hold a page");
  }
  return next_.begin(kernel);
}

// A stack is kept or removed with the event before it.
bool EventSieve::keeps(RawRecord record, int cpu) {
  LoggedEvent event{.cpu = cpu};
  const bool is_known = decoder_.decode(record, event);
  bool& is_removed = removed_latest_[cpu];
  if (!event.is_stack) {
    const auto filter = filters_.find(event.kind);
    is_removed = is_known && filter != filters_.end() && !filter->second.passes(event);
  }
  removed_ += is_removed ? 1 : 0;
  return !is_removed;
}

Result<void> EventSieve::add_pages(int cpu, int pipe, size_t bytes) {
  if (filters_.empty()) return next_.add_pages(cpu, pipe, bytes);
  const std::lock_guard lock{mutex_};
  std::vector<uint8_t> page(page_size_);
  for (; bytes >= page.size(); bytes -= page.size()) {
    if (::read(pipe, page.data(), page.size()) != std::ssize(page))
      return os_error(errno, "cannot read CPU {}'s buffer", cpu);
    const std::string sifted = filtered_page(page, [&](RawRecord record) { return keeps(record, cpu); });
    if (sifted.empty()) continue;
    TRY(write_all(to_pipe_.get(), sifted, "a pipe"));
    TRY(next_.add_pages(cpu, from_pipe_.get(), sifted.size()));
  }
  return {};
}

}  // namespace sonde
