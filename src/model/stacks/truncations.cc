#include "model/stacks/truncations.h"

#include <algorithm>

#include "base/text.h"
#include "port/machine.h"

namespace sonde {
namespace {

std::string cause_text(Truncation cause, const std::string& objects) {
  switch (cause) {
    case Truncation::too_deep: return fmt::format("at the limit of {} frames", grouped(unwind::kMostFrames));
    case Truncation::no_rule:
      return fmt::format("in {}, at code with neither an unwind table nor a frame pointer", objects);
    case Truncation::no_file: return fmt::format("in {}, whose file could not be read", objects);
    case Truncation::no_caller:
      return fmt::format("in {}, where unwinding led to no caller, as when stacks are being switched",
                         objects);
    case Truncation::beyond_copy: return "where the stack goes on past the part that was copied";
    case Truncation::absent_page:
      return "where the copy of the stack stopped at a page that was untouched or paged out";
    case Truncation::foreign_registers:
      return fmt::format("in code that is not {}'s, which sonde does not unwind", port::kName);
    case Truncation::unsent: return "at the first frame, because new stacks came faster than they were read";
    case Truncation::unrecorded: break;
  }
  return "for a cause that was not recorded";
}

}  // namespace

Truncation truncation_of(std::span<const CodePlace> stack, Binaries& binaries) {
  if (stack.size() + 1 >= unwind::kMostFrames) return Truncation::too_deep;
  if (stack.empty()) return Truncation::unrecorded;
  const CodePlace last = stack.back();
  if (binaries.name(last.binary).kind == BinaryName::Kind::file && binaries.file(last.binary) == nullptr)
    return Truncation::no_file;
  return binaries.rule_at(last).kind == unwind::Kind::unknown ? Truncation::no_rule : Truncation::no_caller;
}

void Truncations::add(Truncation cause, CodePlace last, uint64_t count) {
  counts_[cause][last.binary] += count;
}

bool Truncations::has(Truncation cause) const { return counts_.contains(cause); }

void Truncations::describe(const Binaries& binaries, RunFacts& facts) const {
  constexpr size_t kMostObjects = 3;
  for (const auto& [cause, by_binary] : counts_) {
    std::vector<std::pair<uint32_t, uint64_t>> commonest{by_binary.begin(), by_binary.end()};
    std::ranges::stable_sort(commonest, std::greater{}, &std::pair<uint32_t, uint64_t>::second);
    uint64_t total = 0;
    std::vector<std::string> objects;
    for (const auto& [binary, count] : commonest) {
      total += count;
      objects.push_back(binaries.name(binary).label());
    }
    facts.losses.add(Loss::truncated_stacks, total);
    facts.notes.push_back(fmt::format("{} truncated {}", counted(total, "stack"),
                                      cause_text(cause, listed(objects, kMostObjects))));
  }
}

}  // namespace sonde
