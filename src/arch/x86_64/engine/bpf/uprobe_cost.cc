#include "engine/bpf/uprobe_cost.h"

#include <algorithm>
#include <array>

#include "base/clock.h"
#include "engine/bpf/trial_code.h"
#include "ir/builder.h"

namespace sonde::bpf {
namespace {

// The median of several short rounds leaves out those in which sonde was preempted.
double time_per_call(const TrialCode& code, uint64_t offset) {
  constexpr int kCallsPerRound = 16;
  std::array<int64_t, 9> rounds{};
  for (int64_t& round : rounds) {
    const int64_t start = KernelClock::now_ns();
    for (int i = 0; i < kCallsPerRound; ++i) code.call(offset);
    round = KernelClock::now_ns() - start;
  }
  std::ranges::sort(rounds);
  return static_cast<double>(rounds[rounds.size() / 2]) / kCallsPerRound;
}

}  // namespace

Result<UprobeCost> measure_uprobe_cost(Attachments& attachments) {
  // These are two functions: "push rax; pop rax; ret" and "xor eax, eax; ret".
  constexpr std::string_view kCode = "\x50\x58\xc3\x31\xc0\xc3";
  constexpr ProgramSite kEmulated{.offset = 0};
  constexpr ProgramSite kStepped{.offset = 3};
  const Loaded handler = TRY(Loaded::load(ir::Builder{}.finish(), attachments.hook_for_programs(), Maps{}));
  const TrialCode code = TRY(TrialCode::create(kCode, handler, std::array{kEmulated, kStepped}, attachments));
  return UprobeCost{time_per_call(code, kEmulated.offset), time_per_call(code, kStepped.offset)};
}

}  // namespace sonde::bpf
