#include "view/text/histogram.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace sonde {

void write_histogram(Sink& out, const Durations& durations, size_t count_width) {
  const std::vector<uint64_t> buckets = durations.by_power_of_two();
  constexpr double kLongestBar = 40;
  const auto most = static_cast<double>(std::ranges::max(buckets));
  const auto bound = [](size_t bucket) {
    return duration_text(static_cast<double>(power_of_two_start(bucket)));
  };
  const auto first =
      std::ranges::find_if(buckets, [](uint64_t calls) { return calls != 0; }) - buckets.begin();
  for (auto bucket = static_cast<size_t>(first); bucket < buckets.size(); ++bucket) {
    const std::string bar(
        static_cast<size_t>(std::ceil(static_cast<double>(buckets[bucket]) / most * kLongestBar)), '#');
    out.print("  {:>7} to {:>7}  {:>{}}{}{}\n", bound(bucket), bound(bucket + 1), grouped(buckets[bucket]),
              count_width, bar.empty() ? "" : "  ", bar);
  }
}

}  // namespace sonde
