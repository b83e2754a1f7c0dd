#include "agent/system/sandbox.h"

#include <atomic>

#include "agent/calls/hooks.h"
#include "agent/shared/protocol.h"
#include "agent/shared/seccomp_filter.h"
#include "agent/system/clock.h"

namespace sonde::agent {
namespace {

// The filters lie one after another, each behind an entry whose `k` is its length. Once they overflow this,
// every call is forbidden.
constinit sock_filter instructions[kMostFilterInstructions] = {};
std::atomic<uint32_t> instructions_used;
std::atomic<int32_t> calls_in_progress;

// Whether `test` holds for every filter. A filter that is still being copied, or did not fit, is passed as an
// empty one, which allows nothing.
template <typename Predicate>
bool all_filters(Predicate test) {
  const uint32_t used = instructions_used.load();
  for (uint32_t start = 0; start < used;) {
    const uint32_t length =
        start < kMostFilterInstructions ? std::atomic_ref{instructions[start].k}.load() : 0;
    if (length == 0) return test(sock_fprog{});
    if (!test(sock_fprog{static_cast<uint16_t>(length), &instructions[start + 1]})) return false;
    start += length + 1;
  }
  return true;
}

bool are_equal(const sock_fprog& one, const sock_fprog& other) {
  for (uint32_t i = 0; i < one.len && i < other.len; ++i) {
    if (__builtin_bit_cast(uint64_t, one.filter[i]) != __builtin_bit_cast(uint64_t, other.filter[i]))
      return false;
  }
  return one.len == other.len;
}

long call_if_allowed(long number, const long* arguments, long mark) {
  // An exec that succeeds in a vfork child would leave its parent's count raised for good.
  const int32_t step = number == SYS_execve || number == SYS_execveat ? 0 : 1;
  calls_in_progress += step;
  const long result =
      filters_allow(number, arguments) ? sonde_system_call(number, arguments, mark) : kForbidden;
  calls_in_progress -= step;
  return result;
}

}  // namespace

bool is_sandboxed() { return instructions_used.load() != 0; }

bool filter_allows(const sock_fprog& filter, long number, const long* arguments) {
  return filter_allows_call(filter, number, arguments, address_of(sonde_after_system_call));
}

bool filters_allow(long number, const long* arguments) {
  return all_filters([&](const sock_fprog& filter) { return filter_allows(filter, number, arguments); });
}

long system_call(long number, const long* arguments) {
  return call_if_allowed(number, arguments, port::kAgentMark);
}

long system_call_of_program(long number, const long* arguments) {
  return call_if_allowed(number, arguments, 0);
}

void add_filter(const sock_fprog& filter) {
  // Many programs install the same filter in each thread.
  const bool is_new = all_filters([&](const sock_fprog& known) { return !are_equal(known, filter); });
  if (!is_new || instructions_used.load() > kMostFilterInstructions) return;
  const uint32_t start = instructions_used.fetch_add(filter.len + 1);
  if (start + filter.len >= kMostFilterInstructions) return;
  for (uint32_t i = 0; i < filter.len; ++i) instructions[start + 1 + i] = filter.filter[i];
  std::atomic_ref{instructions[start].k}.store(filter.len);
}

// The wait is bounded, because a fork or a jump out of a signal handler can leave the count raised.
void await_calls_in_progress() {
  for (int naps = 0; naps < kNapsPerSecond && calls_in_progress.load() > 0; ++naps) nap();
}

size_t filters_text_size() {
  return 2 * sizeof(sock_filter) * smaller(instructions_used.load(), kMostFilterInstructions);
}

void write_filters(TextBuffer& text) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(instructions);
  for (size_t i = 0; i < filters_text_size() / 2; ++i) {
    const char letters[] = {filter_letter(bytes[i] >> 4), filter_letter(bytes[i] & 15), '\0'};
    text.add(letters);
  }
}

void read_filters(const char* text) {
  constexpr size_t kMostBytes = sizeof instructions;
  auto* bytes = reinterpret_cast<uint8_t*>(instructions);
  size_t size = 0;
  for (; size < kMostBytes && text[0] != '\0' && text[1] != '\0'; text += 2)
    bytes[size++] = static_cast<uint8_t>((text[0] - filter_letter(0)) << 4 | (text[1] - filter_letter(0)));
  instructions_used = static_cast<uint32_t>(size / sizeof(sock_filter));
}

}  // namespace sonde::agent
