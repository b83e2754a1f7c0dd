#include "engine/bpf/stacks/stack_extender.h"

#include <algorithm>

#include "model/events/snapshot.h"
#include "port/machine.h"
#include "symbols/code/instruction.h"

namespace sonde::bpf {
namespace {

using ir::Condition;
using ir::Int;
using ir::Label;
using perf::UsefulPages;

constexpr auto kPageBytes = static_cast<int64_t>(port::kPageSize);
// A record holds the stack pointer, the top, the count of pages already sent, and at most this many pages.
constexpr int64_t kPagesInRecord = 7;
constexpr uint32_t kMostLearntStacks = 4096;

// Predicts where the kernel's copy will end: after `bytes`, or at the first page that is not in memory.
Int write_end_of_kernel_copy(ir::Builder& builder, Int stack_pointer, Int top, int64_t bytes) {
  const Label done = builder.label();
  const Int limit = stack_pointer + bytes;
  const Int end = builder.variable(stack_pointer);
  builder.loop(bytes / kPageBytes + 2, [&](Int) {
    builder.read(end, 1, done);
    builder.set(end, (end | (kPageBytes - 1)) + 1);
    builder.when(end, Condition::not_below, limit, [&] {
      builder.set(end, limit);
      builder.jump(done);
    });
    builder.when(top, [&] { builder.branch(end, Condition::not_below, top, done); });
  });
  builder.place(done);
  return end;
}

}  // namespace

Result<std::unique_ptr<StackExtender>> StackExtender::attach(perf::Sampler& sampler,
                                                             std::span<perf::SampledCounter> counters,
                                                             const Scope& scope, pid_t command,
                                                             RunningKernel& kernel) {
  // The handler runs in an interrupt, and the kernel lowers everyone's rate of sampling if those are slow.
  constexpr size_t kMostPages = 128;
  const size_t most_pages = std::clamp<size_t>(sampler.ring_bytes() / 4 / port::kPageSize, 4, kMostPages);
  std::unique_ptr<StackExtender> made{new StackExtender{kernel.pmus(), most_pages}};
  made->ranges_ = TRY(made->maps_.add({.name = "stack_ranges",
                                       .kind = ir::Table::Kind::hash,
                                       .capacity = kMostLearntStacks,
                                       .words = UsefulPages::kMostRanges,
                                       .key = {0}}));
  made->pages_ = TRY(StackPages::create(*TRY(kernel.types())));

  made->output_ = {"the pages of stacks", attributes_for(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_BPF_OUTPUT)};
  perf_event_attr& attributes = made->output_.attributes;
  attributes.disabled = 0;
  attributes.sample_period = 1;
  attributes.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_RAW;
  // Many pages are a sign of a stack that sonde has yet to learn, so it is woken early.
  attributes.wakeup_events = 32;
  TRY(made->maps_.send_to_perf_events(TRY(sampler.open_on_each_ring(made->output_))));

  for (perf::SampledCounter& counter : counters)
    TRY(made->attach_to(sampler, counter, scope, command, kernel));
  return made;
}

// A counter's handler belongs to one perf event. A tracepoint's handler runs for every task, and needs a
// gate.
Result<void> StackExtender::attach_to(perf::Sampler& sampler, perf::SampledCounter& counter,
                                      const Scope& scope, pid_t command, RunningKernel& kernel) {
  const int64_t kernel_bytes = counter.attributes.sample_stack_user;
  if (counter.attributes.type != PERF_TYPE_TRACEPOINT)
    return sampler.run_at_each_sample(counter,
                                      TRY(handler_for(Hook::perf_event, kernel_bytes))->descriptor());
  // That handler also runs before the filter and the period, and would send pages for hits that make no
  // sample.
  if (!counter.filter.empty() || counter.attributes.freq || counter.attributes.sample_period != 1) return {};
  if (!gate_) {
    gate_ = TRY(Gate::create(scope, kernel, maps_, attachments_));
    if (scope.is_command()) gate_->admit(command);
    gate_->set_armed(true);
  }
  // A named kprobe or uprobe is listed as a tracepoint, but refuses a tracepoint's handler, so both are
  // tried.
  if (sampler.run_at_each_sample(counter, TRY(handler_for(Hook::tracepoint, kernel_bytes))->descriptor()))
    return {};
  return sampler.run_at_each_sample(counter, TRY(handler_for(Hook::probe, kernel_bytes))->descriptor());
}

Result<const Loaded*> StackExtender::handler_for(Hook hook, int64_t kernel_bytes) {
  if (!handlers_.contains(hook))
    handlers_.emplace(hook, TRY(Loaded::load(write_handler(hook, kernel_bytes), hook, maps_)));
  return &handlers_.at(hook);
}

ir::Program StackExtender::write_handler(Hook hook, int64_t kernel_bytes) const {
  ir::Builder builder;
  if (hook != Hook::perf_event) gate_->write_check(builder);
  builder.limit_event((kPagesInRecord - 1) * StackPages::kSentPageSize + 64);
  const Int stack_pointer = builder.input(ir::Input::program_register, port::kStackPointer);
  // A kernel thread has no user stack.
  builder.branch(stack_pointer - 1, Condition::not_below, chunk::kAddressLimit, builder.end());
  const Int top = pages_.write_top(builder, stack_pointer);
  const Int copied_to = write_end_of_kernel_copy(builder, stack_pointer, top, kernel_bytes);
  const std::array ends = StackPages::write_ends(
      builder, stack_pointer, top, static_cast<int64_t>(most_pages_ / 4) * kPageBytes, kernel_bytes);

  const std::array<ir::Part, 1> key{stack_pointer >> UsefulPages::kKeyShift};
  const Int sent = builder.variable(0);
  const Label finished = builder.label();
  const auto begin_record = [&] {
    builder.when(sent % kPagesInRecord, Condition::equal, 0, [&] {
      for (const Int word : {stack_pointer, top, sent}) builder.put(word);
    });
  };
  const auto send_if_full = [&] {
    builder.set(sent, sent + 1);
    builder.when(sent % kPagesInRecord, Condition::equal, 0, [&] { builder.send(builder.end()); });
    builder.branch(sent, Condition::at_least, static_cast<int64_t>(most_pages_) + 2, finished);
  };
  // OpenSSL's assembly keeps its frame's address in the red zone, which the kernel never copies.
  const Label no_red_zone = builder.label();
  builder.find(ranges_, key, no_red_zone);
  StackPages::write_pages(builder, {stack_pointer - static_cast<int64_t>(port::kRedZone), stack_pointer},
                          begin_record, send_if_full);
  builder.place(no_red_zone);
  builder.loop(UsefulPages::kMostRanges, [&](Int round) {
    const Label not_learnt = builder.label();
    const Label chosen = builder.label();
    const StackPages::Range range{builder.variable(), builder.variable()};
    const Int learnt = builder.load(builder.find(ranges_, key, not_learnt), round);
    builder.branch(learnt, Condition::equal, 0, finished);
    builder.set(range.start, learnt & -kPageBytes);
    builder.set(range.end, range.start + (learnt & (kPageBytes - 1)) * kPageBytes);
    builder.jump(chosen);

    builder.place(not_learnt);
    builder.branch(round, Condition::at_least, static_cast<int64_t>(ends.size()), finished);
    for (size_t i = 0; i < ends.size(); ++i) {
      builder.when(round, Condition::equal, static_cast<int64_t>(i), [&] {
        builder.set(range.start, ends[i].start);
        builder.set(range.end, ends[i].end);
      });
    }

    builder.place(chosen);
    builder.when(range.end, Condition::above, stack_pointer, [&] {
      builder.when(range.start, Condition::below, copied_to, [&] { builder.set(range.start, copied_to); });
    });
    StackPages::write_pages(builder, range, begin_record, send_if_full);
  });
  builder.place(finished);
  builder.when(sent % kPagesInRecord, [&] { builder.send(builder.end()); });
  return builder.finish();
}

bool StackExtender::take(const PerfRecord& record) {
  Cursor body = record.body;
  if (std::ranges::count(output_.ids, Cursor{body}.read<uint64_t>()) == 0) return false;
  const PerfSample sample = read_sample(body, output_.attributes);
  Cursor in{sample.raw, "pages of a stack"};
  const auto stack_pointer = in.read<uint64_t>();
  const auto top = in.read<uint64_t>();
  const bool is_first = in.read<uint64_t>() == 0;
  Pages& pages = waiting_[sample.cpu];
  if (is_first || pages.tid != sample.tid || pages.stack_pointer != stack_pointer) pages.bytes.clear();
  std::tie(pages.tid, pages.stack_pointer, pages.top) = std::tuple{sample.tid, stack_pointer, top};
  // The kernel pads the record by half a word.
  pages.bytes += as_text(in.bytes(in.remaining() & -sizeof(uint64_t)));
  return true;
}

size_t StackExtender::extend(const PerfSample& sample, StackCopy& copy) {
  latest_ = {sample.user_registers->sp};
  Pages& pages = waiting_[sample.cpu];
  if (std::exchange(pages.stack_pointer, 0) != latest_.stack_pointer || pages.tid != sample.tid) return 0;
  latest_.top = pages.top;
  latest_.copied_pages = copy.add_pages({as_bytes(pages.bytes), "pages of a stack"});
  return latest_.copied_pages;
}

void StackExtender::learn(std::span<const uint64_t> pages_read, std::optional<uint64_t> wanted) {
  if (useful_.size() == kMostLearntStacks) {
    for (const uint64_t key : useful_.keys()) maps_.erase_row(ranges_, std::array{key});
    useful_.clear();
  }
  latest_.pages = pages_read;
  latest_.wanted = wanted;
  const std::optional<std::vector<UsefulPages::Range>> ranges = useful_.learn(latest_);
  if (!ranges) return;
  std::array<uint64_t, UsefulPages::kMostRanges> words{};
  std::ranges::transform(*ranges, words.begin(), [](const UsefulPages::Range& range) {
    return range.start + (range.end - range.start) / port::kPageSize;
  });
  maps_.set_row(ranges_, std::array{latest_.stack_pointer >> UsefulPages::kKeyShift}, words);
}

uint64_t StackExtender::misses() const {
  uint64_t total = 0;
  for (const auto& [hook, handler] : handlers_) total += handler.misses();
  return total;
}

}  // namespace sonde::bpf
