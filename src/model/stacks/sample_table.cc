#include "model/stacks/sample_table.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace sonde {
namespace {

bool is_of_frame(SampleKey key) {
  return key == SampleKey::dso || key == SampleKey::symbol || key == SampleKey::srcline;
}

std::string cell_of(SampleKey key, const Origin& origin, const Frame& frame) {
  const auto name = [&] {
    return frame.function.empty() ? fmt::format("{:#018x}", frame.address) : frame.name();
  };
  switch (key) {
    case SampleKey::comm: return origin.comm;
    case SampleKey::pid: return fmt::format("{:7}:{}", origin.tid, origin.comm);
    case SampleKey::cpu: return fmt::format("{:03}", origin.cpu);
    case SampleKey::dso: return frame.object;
    case SampleKey::symbol: return fmt::format("[{}] {}", frame.in_kernel ? 'k' : '.', name());
    case SampleKey::srcline: return frame.source.empty() ? name() : frame.source;
    case SampleKey::trace: return origin.trace;
  }
  return {};
}

// Numbers each frame, or each origin, so that those which would have equal cells share a number.
std::vector<uint32_t> classes_of(const Stacks& stacks, const SampleOrder& order, bool of_frames) {
  Numbering<std::string> classes;
  std::vector<uint32_t> numbers(of_frames ? stacks.frames.size() : stacks.origins.size());
  for (uint32_t i = 0; i < numbers.size(); ++i) {
    std::string cells;
    for (const SampleKey key : order.keys) {
      if (is_of_frame(key) != of_frames) continue;
      cells += of_frames ? cell_of(key, {}, stacks.frames[i]) : cell_of(key, stacks.origins[i], {});
      cells += '\0';
      // Functions of one name in different objects are different functions.
      if (key == SampleKey::symbol || key == SampleKey::dso) cells += stacks.frames[i].path;
    }
    numbers[i] = classes.number_of(std::move(cells));
  }
  return numbers;
}

}  // namespace

std::string_view heading_of(SampleKey key) {
  constexpr std::array kHeadings{"Command", "    Pid:Command", "CPU",         "Shared Object",
                                 "Symbol",  "Source:Line",     "Trace output"};
  return kHeadings.at(static_cast<size_t>(key));
}

std::vector<SampleRow> sample_rows(const Stacks& stacks, const StackSet& set, const SampleOrder& order) {
  const std::vector<uint32_t> frame_classes = classes_of(stacks, order, true);
  const std::vector<uint32_t> origin_classes = classes_of(stacks, order, false);
  std::vector<SampleRow> rows;
  absl::flat_hash_map<uint64_t, uint32_t> places;
  std::vector<uint32_t> seen_in(stacks.frames.size(), UINT32_MAX);  // The last stack that had each class.
  for (uint32_t index = 0; index < set.stacks().size(); ++index) {
    const StackSet::Stack& stack = set.stacks()[index];
    const auto count = [&](int32_t depth, int32_t from) -> SampleRow* {
      const FrameId frame = stack.frames[static_cast<size_t>(depth)];
      if (std::exchange(seen_in[frame_classes[frame]], index) == index) return nullptr;
      const auto [place, is_new] = places.try_emplace(
          uint64_t{origin_classes[stack.origin]} << 32 | frame_classes[frame], rows.size());
      if (is_new) {
        rows.push_back({{}, {}, {frame}, static_cast<int32_t>(stack.frames.size()) - depth});
        for (const SampleKey key : order.keys)
          rows.back().cells.push_back(cell_of(key, stacks.origins[stack.origin], stacks.frames[frame]));
      }
      SampleRow& row = rows[place->second];
      row.all.amount += stack.amount;
      row.all.positions.push_back({index, from});
      return &row;
    };
    const auto last = static_cast<int32_t>(stack.frames.size()) - 1;
    const bool from_outermost = order.toward == Toward::callees;
    // The time of an inlined function counts as self time of the function that it was inlined into.
    int32_t host = 0;
    while (host < last && stacks.frames[stack.frames[static_cast<size_t>(host)]].inlined) ++host;
    count(host, from_outermost ? last : 0)->self += stack.amount;
    for (int32_t i = 0; order.children && i <= last; ++i)
      count(from_outermost ? last - i : i, from_outermost ? last - i : i);
  }
  std::ranges::sort(rows, [](const SampleRow& a, const SampleRow& b) {
    return std::tie(b.all.amount.weight, a.self.weight, a.height, a.cells) <
           std::tie(a.all.amount.weight, b.self.weight, b.height, b.cells);
  });
  return rows;
}

}  // namespace sonde
