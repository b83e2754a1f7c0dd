#include "agent/handlers/stacks.h"

#include "agent/calls/return_sites.h"
#include "agent/objects.h"
#include "agent/system/sandbox.h"
#include "ir/core/record.h"

namespace sonde::agent {
namespace {

// A cache of find_code() that threads and signal handlers share without a lock. A torn entry fails its check.
struct alignas(32) CachedCode {
  std::atomic<uint64_t> check;
  std::atomic<uint64_t> rule;
  std::atomic<uint64_t> place;
};

constexpr size_t kCodeCacheSize = 1 << 14;
constinit Table<CachedCode> code_cache;

CodeFacts facts_at(uintptr_t address) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  CachedCode& known = code_cache[(address ^ address >> 14) % kCodeCacheSize];
  const uint64_t rule = known.rule.load(kRelaxed);
  const uint64_t place = known.place.load(kRelaxed);
  if ((known.check.load(kRelaxed) ^ rule ^ place) == address && place != 0)
    return {__builtin_bit_cast(unwind::Rule, rule), place};
  const CodeFacts facts = find_code(address);
  known.rule.store(__builtin_bit_cast(uint64_t, facts.rule), kRelaxed);
  known.place.store(facts.place, kRelaxed);
  known.check.store(address ^ __builtin_bit_cast(uint64_t, facts.rule) ^ facts.place, kRelaxed);
  return facts;
}

// A wrong table or frame pointer must not crash the program, so the kernel is asked about each page once.
class StackMemory {
 public:
  StackMemory(Thread& thread, uintptr_t stack_pointer) : kept_(thread.readable_stack) {
    const uint64_t kept = kept_;
    start_ = (kept >> kCountBits) * kPageSize;
    size_ = kept % (1 << kCountBits) * kPageSize;
    if (stack_pointer - start_ < size_) return;
    start_ = stack_pointer & -kPageSize;
    size_ = kPageSize;
  }
  StackMemory(const StackMemory&) = delete;
  StackMemory& operator=(const StackMemory&) = delete;
  ~StackMemory() { kept_ = start_ / kPageSize << kCountBits | size_ / kPageSize; }

  bool read(uint64_t address, uint64_t& word) {
    if (address - start_ > size_ - sizeof word && !reach(address)) return false;
    __builtin_memcpy(&word, pointer_to<const void>(address), sizeof word);
    return true;
  }

 private:
  static constexpr int kCountBits = 20;
  static constexpr uint64_t kLargestStack = 1 << 30;

  __attribute__((noinline)) bool reach(uint64_t address) {
    if (address % sizeof address != 0 || address < kPageSize) return false;
    if (address - start_ >= kLargestStack) {
      // A signal's frame leads to another stack.
      if (!is_readable(pointer_to<const void>(address))) return false;
      start_ = address & -kPageSize;
      size_ = kPageSize;
    }
    for (; address - start_ >= size_; size_ += kPageSize) {
      if (is_readable(pointer_to<const void>(start_ + size_))) continue;
      if (!is_readable(pointer_to<const void>(address))) return false;
      start_ = address & -kPageSize;
      size_ = 0;
    }
    return true;
  }

  volatile uint64_t& kept_;
  uint64_t start_;
  uint64_t size_;
};

bool can_test_pointers() { return !is_sandboxed() || test_pointer(&process) != Readable::unknown; }

// Visits the address and place of a marker, and of each caller. Returns whether the outermost was reached.
template <typename Visit>
bool walk(Thread& thread, const Handler& handler, const Registers& registers, Visit visit) {
  StackMemory memory{thread, registers.slot()};
  const auto read = [&](uint64_t address, uint64_t& word) { return memory.read(address, word); };
  unwind::State state =
      handler.is_within_function ? registers.state_within(handler.address) : registers.caller();
  for (uint32_t depth = 0; depth < unwind::kMostFrames; ++depth) {
    if (is_thunk(state.pc)) state.pc = real_return_address(state.pc) - 1;
    const CodeFacts facts = facts_at(state.pc);
    // Generated code has a frame, and no place that other processes would share.
    visit(state.pc, facts.place != 0 ? facts.place : ir::record::kUnknownPlace);
    if (facts.rule.kind == unwind::Kind::unknown && !can_test_pointers()) return false;
    const unwind::Outcome outcome = unwind::step(facts.rule, state, read);
    if (outcome != unwind::Outcome::stepped) return outcome == unwind::Outcome::ended;
  }
  return false;
}

}  // namespace

bool open_unwind_rules() {
  return code_cache.open(kCodeCacheSize) && code_cache.find(kCodeCacheSize - 1) != nullptr;
}

uint64_t hash_stack(Thread& thread, const Handler& handler, const Registers& registers) {
  uint64_t hash = handler.schema + 1;
  const bool is_whole = walk(thread, handler, registers, [&](uintptr_t /*address*/, uint64_t place) {
    hash = ir::record::mixed(hash, place);
  });
  return ir::record::mixed(hash, uint64_t{is_whole}) | ir::record::kHashMark;
}

size_t list_frames(Thread& thread, const Handler& handler, const Registers& registers,
                   std::span<int64_t> to) {
  size_t count = 0;
  const auto add = [&](uintptr_t address, uint64_t /*place*/ = 0) {
    if (count < to.size()) to[count++] = static_cast<int64_t>(address);
  };
  if (!handler.is_within_function) add(handler.address);
  walk(thread, handler, registers, add);
  return count;
}

size_t put_stack(Thread& thread, const Handler& handler, const Registers& registers, int64_t* to,
                 uint64_t hash) {
  int64_t* next = to;
  const auto put = [&](uint64_t word) { *next++ = static_cast<int64_t>(word); };
  put(ir::record::kStackChunk);
  put(ir::record::kToTheEnd);
  put(0);
  put(0);
  const bool is_whole =
      walk(thread, handler, registers, [&](uintptr_t /*address*/, uint64_t place) { put(place); });
  put(0);
  put(is_whole ? ir::record::kWhole : ir::record::kStuck);
  put(hash);
  return static_cast<size_t>(next - to);
}

void forget_unwind_rules() {
  for (size_t i = 0; i < kCodeCacheSize; ++i) {
    if (code_cache[i].place.load() != 0) code_cache[i].place.store(0);
  }
}

}  // namespace sonde::agent
