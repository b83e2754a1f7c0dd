#include "engine/bpf/codegen/layout.h"

#include <algorithm>
#include <span>

#include "ir/liveness.h"

namespace sonde::bpf {
namespace {

constexpr int kStackSize = 512;
constexpr int kStackRounding = 32;
constexpr int kLargestStackKey = 32;
constexpr uint32_t kDeepestLoop = 4;
constexpr int kLargestScratch = 32'752;

// A variable's live range, in instructions.
struct Span {
  uint32_t first = UINT32_MAX;
  uint32_t last = 0;

  void cover(uint32_t at) {
    first = std::min(first, at);
    last = std::max(last, at);
  }
};

using Spans = std::map<uint32_t, Span>;

std::vector<uint32_t> by_start(const Spans& spans) {
  std::vector<uint32_t> variables;
  for (const auto& [variable, span] : spans) variables.push_back(variable);
  std::ranges::stable_sort(variables, {}, [&](uint32_t variable) { return spans.at(variable).first; });
  return variables;
}

// Allocates offsets, and reuses one of the same size once its span has ended. Call it in the order of starts.
class Slots {
 public:
  int take(int size, const Span& span) {
    for (Slot& slot : slots_) {
      if (slot.size != size || slot.busy_until >= span.first) continue;
      slot.busy_until = span.last;
      return slot.offset;
    }
    slots_.push_back({used_, size, span.last});
    return std::exchange(used_, used_ + size);
  }

  int used() const { return used_; }

 private:
  struct Slot {
    int offset;
    int size;
    uint32_t busy_until;
  };

  std::vector<Slot> slots_;
  int used_ = 0;
};

class HomeAllocator {
 public:
  HomeAllocator(const ir::Program& program, Integers integers)
      : program_(program), integers_(integers), code_(program.instructions), liveness_(program) {}

  Result<Layout> plan() {
    TRY(find_regions());
    find_spans();
    TRY(find_shared());
    const bool has_large_key = std::ranges::any_of(
        code_, [](const ir::Instruction& one) { return key_size(one) > kLargestStackKey; });
    // r9 can hold variables only if there is no scratch space. If a spill then needs some, allocate again.
    bool uses_scratch =
        layout_.regions.size() > 1 || !in_scratch_.empty() || has_large_key || program_.event_limit != 0;
    for (size_t region = 0; region < layout_.regions.size(); ++region)
      TRY(place_locals(region, !uses_scratch));
    if (!uses_scratch && !in_scratch_.empty()) {
      uses_scratch = true;
      in_scratch_.clear();
      TRY(place_locals(0, false));
    }
    if (uses_scratch) TRY(place_scratch());
    layout_.read_unset.assign(liveness_.live_at(0).begin(), liveness_.live_at(0).end());
    return std::move(layout_);
  }

 private:
  static int key_size(const ir::Instruction& one) {
    return one.op == ir::Op::find || one.op == ir::Op::insert || one.op == ir::Op::erase
               ? static_cast<int>(one.c.value) * 8
               : 0;
  }

  ir::Kind kind_of(uint32_t variable) const { return program_.frame[variable].kind; }

  Result<void> find_regions() {
    layout_.regions.push_back({0, static_cast<uint32_t>(code_.size())});
    std::vector<uint32_t> open{0};
    for (uint32_t at = 0; at < code_.size(); ++at) {
      layout_.region_of.push_back(open.back());
      if (code_[at].op == ir::Op::end_loop) open.pop_back();
      if (code_[at].op != ir::Op::loop) continue;
      if (open.size() > kDeepestLoop)
        return error("the kernel has room for loops only {} deep", kDeepestLoop);
      deepest_ = std::max(deepest_, static_cast<uint32_t>(open.size()));
      layout_.regions.push_back({at + 1, code_[at].target, static_cast<uint32_t>(open.size())});
      open.push_back(static_cast<uint32_t>(layout_.regions.size() - 1));
    }
    layout_.region_of.push_back(0);
    return {};
  }

  // Within a region control goes only forward, so a value is needed from its first mention to its last.
  // Over the whole handler, what is live at a loop's head is needed to the loop's end.
  void find_spans() {
    local_.resize(layout_.regions.size());
    for (uint32_t at = 0; at < code_.size(); ++at) {
      const auto mention = [&](uint32_t variable) {
        local_[layout_.region_of[at]][variable].cover(at);
        whole_[variable].cover(at);
      };
      ir::for_each_use(code_[at], program_, mention);
      if (ir::sets_variable(code_[at].op)) mention(code_[at].to);
    }
    for (const uint32_t variable : liveness_.live_at(0)) {
      local_[0][variable].cover(0);
      whole_[variable].cover(0);
    }
    for (const Region& region : std::span{layout_.regions}.subspan(1)) {
      for (const uint32_t variable : liveness_.live_at(region.first)) {
        whole_[variable].cover(region.first);
        whole_[variable].cover(region.end - 1);
      }
    }
  }

  Result<void> find_shared() {
    for (const auto& [variable, span] : whole_) {
      const ir::Kind kind = kind_of(variable);
      if (kind == ir::Kind::text || (kind == ir::Kind::integer && integers_ == Integers::in_scratch))
        in_scratch_.insert(variable);
    }
    for (size_t index = 1; index < layout_.regions.size(); ++index) {
      const Region& region = layout_.regions[index];
      std::set<uint32_t> borders{region.first, region.end};
      for (uint32_t at = region.first; at < region.end; ++at) {
        if (ir::may_go_to_target(code_[at].op) && !region.holds(code_[at].target))
          borders.insert(code_[at].target);
      }
      for (const auto& [variable, span] : local_[index]) {
        const uint32_t mentioned = variable;
        if (std::ranges::none_of(borders,
                                 [&](uint32_t at) { return liveness_.live_at(at).contains(mentioned); }))
          continue;
        if (kind_of(variable) == ir::Kind::row) return error("a row is used both inside and outside a loop");
        in_scratch_.insert(variable);
      }
    }
    return {};
  }

  // Linear scan: when registers run out, the value that is needed for longest goes to the stack.
  std::vector<uint32_t> assign_registers(const Spans& spans, bool has_r9,
                                         std::map<uint32_t, Home>& homes) const {
    std::map<Register, std::optional<uint32_t>> holders{{r6, {}}, {r7, {}}, {r8, {}}};
    if (has_r9) holders[r9];
    std::vector<uint32_t> spilled;
    for (const uint32_t variable : by_start(spans)) {
      if (in_scratch_.contains(variable)) continue;
      const Span& span = spans.at(variable);
      const auto cost = [&](const auto& holder) {
        return !holder.second || spans.at(*holder.second).last < span.first ? UINT32_MAX
                                                                            : spans.at(*holder.second).last;
      };
      auto& best = *std::ranges::max_element(holders, {}, cost);
      if (cost(best) <= span.last) {
        spilled.push_back(variable);
        continue;
      }
      if (best.second && cost(best) != UINT32_MAX) spilled.push_back(*best.second);
      best.second = variable;
      homes[variable] = {best.first};
    }
    std::ranges::stable_sort(spilled, {}, [&](uint32_t variable) { return spans.at(variable).first; });
    return spilled;
  }

  Result<void> place_locals(size_t index, bool has_r9) {
    Region& region = layout_.regions[index];
    region.homes.clear();
    int largest_key = 0;
    for (uint32_t at = region.first; at < region.end; ++at) {
      if (layout_.region_of[at] == index) largest_key = std::max(largest_key, key_size(code_[at]));
    }
    int top = kWordSlot.offset - (largest_key <= kLargestStackKey ? largest_key : 0);
    region.key = largest_key <= kLargestStackKey ? Memory{frame_pointer, top} : kLoopExit + 8;
    if (largest_key > kLargestStackKey) largest_scratch_key_ = std::max(largest_scratch_key_, largest_key);

    const int bottom = -(kStackSize / static_cast<int>(deepest_ + 1) / kStackRounding * kStackRounding);
    const std::vector<uint32_t> spilled = assign_registers(local_[index], has_r9, region.homes);
    // The verifier keeps track of a pointer on the stack, but not in scratch space, so rows get the stack
    // first.
    for (const ir::Kind kind : {ir::Kind::row, ir::Kind::integer}) {
      Slots slots;
      for (const uint32_t variable : spilled) {
        if (kind_of(variable) != kind) continue;
        const int offset = top - 8 - slots.take(8, local_[index].at(variable));
        region.homes[variable] = {std::nullopt, {frame_pointer, offset}};
        if (offset >= bottom) continue;
        if (kind == ir::Kind::row)
          return error("the handler works on more rows at once than the kernel has room for");
        in_scratch_.insert(variable);
      }
      top -= slots.used();
    }
    return {};
  }

  Result<void> place_scratch() {
    const int first = kLoopExit.offset + 8 + largest_scratch_key_;
    Slots slots;
    int longest_text = 0;
    for (const uint32_t variable : by_start(whole_)) {
      if (!in_scratch_.contains(variable)) continue;
      const int capacity = program_.frame[variable].capacity;
      longest_text = std::max(longest_text, capacity);
      layout_.shared[variable] = {std::nullopt,
                                  {kScratch, first + slots.take(std::max(capacity, 8), whole_.at(variable))}};
    }
    // The padding is for the verifier, which bounds an offset into a text and the length from there
    // separately.
    const int size = first + slots.used() + longest_text;
    if (size > kLargestScratch)
      return error("the handler's strings take {} bytes at once, and the kernel has room for {}", size,
                   kLargestScratch);
    layout_.event_buffer = {kScratch, size + 8};
    layout_.scratch_size =
        static_cast<uint32_t>(size) + (program_.event_limit != 0 ? 8 + program_.event_room() * 8 : 0);
    return {};
  }

  const ir::Program& program_;
  const Integers integers_;
  const std::vector<ir::Instruction>& code_;
  const ir::Liveness liveness_;
  Layout layout_;
  std::vector<Spans> local_;  // By region.
  Spans whole_;
  std::set<uint32_t> in_scratch_;
  uint32_t deepest_ = 0;
  int largest_scratch_key_ = 0;
};

}  // namespace

std::optional<Home> Layout::home_of(uint32_t variable, const Region& region) const {
  for (const std::map<uint32_t, Home>* homes : {&shared, &region.homes}) {
    if (const auto found = homes->find(variable); found != homes->end()) return found->second;
  }
  return std::nullopt;
}

Result<Layout> lay_out(const ir::Program& program, Integers integers) {
  return HomeAllocator{program, integers}.plan();
}

}  // namespace sonde::bpf
