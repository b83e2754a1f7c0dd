#include "view/text/count_text.h"

#include <algorithm>
#include <array>
#include <clocale>
#include <cmath>

#include "base/text.h"

namespace sonde {
namespace {

std::string value_text(const Count& count, Digits digits) {
  if (count.status != CountStatus::counted || digits == Digits::plain) return plain_value(count);
  static const locale_t users = ::newlocale(LC_NUMERIC_MASK, "", nullptr);
  const locale_t previous = ::uselocale(users);
  std::array<char, 128> text{};
  std::snprintf(text.data(), text.size(), "%'.*Lf", count.whole_numbers ? 0 : 2, count.value);
  ::uselocale(previous);
  return text.data();
}

std::string subject_of(const Count& count, bool by_cpu, bool by_thread) {
  if (by_cpu) return fmt::format("{:<11}", count.cpu ? fmt::format("CPU{}", *count.cpu) : "");
  if (!by_thread) return {};
  const size_t dash = std::min(count.thread.rfind('-'), count.thread.size());
  return fmt::format("{:>16}{:<10}", printable(count.thread.substr(0, dash)), count.thread.substr(dash));
}

std::string rate_text(const Rate& rate) {
  std::string number = fmt::format("{:.{}f}", rate.value, rate.decimals);
  if (rate.is_percentage)
    number += '%';
  else if (rate.decimals < 3)
    number += ' ';
  return fmt::format(" # {:>8} {}", number, rate.unit);
}

void write_rows(Sink& out, const CountTable& table, Digits digits) {
  size_t unit_width = 4;
  size_t name_width = 32;
  for (const Count& count : table.counts) {
    constexpr size_t kWidestName = 60;
    unit_width = std::max(unit_width, count.unit.size());
    name_width = std::max(name_width, std::min(count.event.size(), kWidestName));
  }
  const bool by_cpu = table.by_cpu();
  const bool by_thread = table.by_thread();
  const std::string time = table.interval_end ? fmt::format("{:16.9f} ", *table.interval_end) : "";
  for (const Count& count : table.counts) {
    std::string line =
        fmt::format("{}{}{:>18} {:<{}} {:<{}}{}{}{:<35}", time, subject_of(count, by_cpu, by_thread),
                    (count.is_lower_bound ? ">=" : "") + value_text(count, digits), printable(count.unit),
                    unit_width, printable(count.event), name_width, count.cgroup.empty() ? "" : " ",
                    printable(count.cgroup), count.rate ? rate_text(*count.rate) : "");
    if (count.spread_percent > 0) line += fmt::format("  ( +-{:6.2f}% )", *count.spread_percent);
    if (count.running_ns < count.enabled_ns) line += fmt::format("  ({:.2f}%)", count.running_percent());
    out.print("{}\n", std::string_view{line}.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace

void write_count_table(Sink& out, const CountTable& table, std::string_view subject, Digits digits) {
  out.print("\n Performance counter stats for {}{}:\n\n", printable(subject),
            table.runs > 1 ? fmt::format(" ({} runs)", table.runs) : "");
  write_rows(out, table, digits);
  if (table.runs > 1) {
    // The spread decides how many decimals are meaningful.
    const int decimals =
        static_cast<int>(std::clamp(std::ceil(-std::log10(table.seconds_spread)), 0.0, 7.0)) + 2;
    out.print("\n {:17.{}f} +- {:.{}f} seconds time elapsed  ( +-{:6.2f}% )\n\n", table.seconds, decimals,
              table.seconds_spread, decimals, 100 * table.seconds_spread / table.seconds);
    return;
  }
  out.print("\n {:17.9f} seconds time elapsed\n\n", table.seconds);
  if (table.user_seconds && table.system_seconds)
    out.print(" {:17.9f} seconds user\n {:17.9f} seconds sys\n\n\n", *table.user_seconds,
              *table.system_seconds);
}

void write_interval_heading(Sink& out, const CountTable& table) {
  const char* subject = table.by_thread() ? "             comm-pid     " : "";
  if (table.by_cpu()) subject = " CPU       ";
  out.print("#           time{}             counts unit events\n", subject);
}

void write_interval(Sink& out, const CountTable& table, Digits digits) { write_rows(out, table, digits); }

}  // namespace sonde
