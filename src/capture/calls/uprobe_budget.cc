#include "capture/calls/uprobe_budget.h"

#include <algorithm>

#include "base/text.h"
#include "engine/bpf/calls/site_number.h"
#include "target/process.h"

namespace sonde {
namespace {

constexpr double kAllowedShare = 0.1;
constexpr double kAllowedDebtSeconds = 1;

uint32_t counter_of(uint64_t site_number) {
  return static_cast<uint32_t>(bpf::site_field::kCounter.unpack(site_number));
}

}  // namespace

void UprobeBudget::add_file(bpf::UprobePlacement::FileNumber number) {
  std::set<uint32_t> counters;
  for (const bpf::UprobeBatch& batch : placement_.batches_of(number)) {
    for (const bpf::ProgramSite& site : batch.sites) counters.insert(counter_of(site.number));
  }
  File& file = files_.emplace_back(File{number, {counters.begin(), counters.end()}});
  for (const uint32_t counter : counters) {
    if (!selector_.names_without_wildcard(engine_.function_of(counter).probes))
      file.removable.push_back(counter);
  }
}

void UprobeBudget::add_family(pid_t pid) {
  if (families_.contains(pid)) return;
  const auto is_known = [&](pid_t ancestor) { return families_.contains(ancestor); };
  if (std::ranges::none_of(ancestors_of(pid), is_known)) families_.insert(pid);
}

void UprobeBudget::enforce() {
  const Clock::time_point now = Clock::now();
  const double elapsed = Seconds{now - std::exchange(period_start_, now)}.count();
  std::vector<Expense> expenses = take_expenses();
  // Until the last removal is complete, the target is still held back by probes that the meter ignores.
  if (engine_.attachments().is_retiring() || elapsed <= 0) {
    cpu_seconds_.reset();
    return;
  }

  const double spent = put_prices(expenses, elapsed);
  // A target that keeps several processors busy has that much more time. Reading it is worth the trouble only
  // if one processor's would not do.
  double processors = 1;
  if (spent > kAllowedShare * elapsed) {
    processors = busy_processors(elapsed);
  } else {
    cpu_seconds_.reset();
  }
  const double share = std::min(spent / (processors * elapsed), 1.0);
  debt_seconds_ = std::max(debt_seconds_ + (share - kAllowedShare) * elapsed, 0.0);
  if (debt_seconds_ <= kAllowedDebtSeconds) return;

  // The target speeds up without the costliest probes, and so hits the others more often. The aim is
  // therefore half of the allowed share, and the debt stays at its limit, so that any further excess is cut
  // at once.
  remove_costliest(expenses, spent - kAllowedShare / 2 * processors * elapsed);
  debt_seconds_ = kAllowedDebtSeconds;
}

std::vector<UprobeBudget::Expense> UprobeBudget::take_expenses() {
  std::vector<Expense> expenses;
  for (File& file : files_) {
    for (const uint32_t counter : file.removable) {
      const bpf::UprobeMeter::Hits hits = meter_.take_hits(counter);
      if (hits.emulated + hits.stepped != 0) expenses.push_back({&file, counter, hits});
    }
  }
  return expenses;
}

// Fills in the seconds of each expense, and returns their sum.
double UprobeBudget::put_prices(std::span<Expense> expenses, double elapsed) {
  // Fewer hits than this are within the budget on any machine, so most runs need no trial.
  constexpr double kHarmlessHitsPerSecond = 500;
  // If the trial fails, the prices are those of a virtual machine.
  constexpr bpf::UprobeCost kUsualCost{600, 8000};

  uint64_t hits = 0;
  for (const Expense& expense : expenses) hits += expense.hits.emulated + expense.hits.stepped;
  if (static_cast<double>(hits) < kHarmlessHitsPerSecond * elapsed) return 0;
  if (!cost_) {
    const Result<bpf::UprobeCost> measured = bpf::measure_uprobe_cost(engine_.attachments());
    cost_ = measured ? *measured : kUsualCost;
  }
  double sum = 0;
  for (Expense& expense : expenses) {
    const double traps_ns = static_cast<double>(expense.hits.emulated) * cost_->emulated_ns +
                            static_cast<double>(expense.hits.stepped) * cost_->stepped_ns;
    expense.seconds = (traps_ns + static_cast<double>(expense.hits.handler_ns)) / 1e9;
    sum += expense.seconds;
  }
  return sum;
}

// Returns how many processors the target kept busy during the period, or 1 if that is fewer or unknown.
double UprobeBudget::busy_processors(double elapsed) {
  std::erase_if(families_, [](pid_t pid) { return has_ended(watch_process(pid)); });
  double total = 0;
  for (const pid_t pid : families_) {
    const CpuTime time = cpu_time_of_family(pid);
    total += time.user_seconds + time.system_seconds;
  }
  const std::optional<double> before = std::exchange(cpu_seconds_, total);
  return before ? std::max((total - *before) / elapsed, 1.0) : 1;
}

// Removes functions until their expenses add up to `excess` seconds.
void UprobeBudget::remove_costliest(std::span<Expense> expenses, double excess) {
  // The kernel is slow to remove single uprobes, and the costliest should not have to wait for the others.
  constexpr size_t kMostRemovedSingly = 8;
  std::ranges::sort(expenses, std::greater{}, &Expense::seconds);
  if (engine_.attachments().hook_for_programs() != bpf::Hook::uprobe_multi)
    expenses = expenses.first(std::min(expenses.size(), kMostRemovedSingly));
  std::set<File*> changed;
  for (const Expense& expense : expenses) {
    if (excess <= 0) break;
    excess -= expense.seconds;
    meter_.mark_as_removed(expense.counter);
    changed.insert(expense.file);
  }
  for (File* file : changed) remove_marked_sites(*file);
}

void UprobeBudget::remove_marked_sites(File& file) {
  std::erase_if(file.removable, [&](uint32_t counter) { return meter_.is_removed(counter); });
  ++file.generation;
  for (const uint32_t counter : file.counters) meter_.begin_generation(counter, file.generation);
  const Result<void> removed = placement_.remove_sites(
      file.number, [&](uint64_t number) { return meter_.is_removed(counter_of(number)); },
      [](uint64_t number) { return number ^ bpf::site_field::kGeneration.pack(1); });
  if (removed) return;
  // The old links stay, and the meter cannot tell more than two generations apart.
  file.removable.clear();
  engine_.note(fmt::format("the costliest uprobes stopped counting, but still slowed the target: {}",
                           removed.error().message));
}

}  // namespace sonde
