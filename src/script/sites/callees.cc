#include "script/sites/callees.h"

#include <algorithm>

#include "base/text.h"
#include "port/machine.h"
#include "probe/function_names.h"
#include "symbols/code/linked_functions.h"

namespace sonde::script {
namespace {

constexpr int64_t kAddressSize = sizeof(uint64_t);

// The compiler may split a function's tail off. A call of that is no call in the source.
bool is_own_tail(const Callee& callee) {
  return !callee.inlined && callee.entry->piece == Piece::part &&
         split_clone_suffix(callee.symbol).origin == callee.caller;
}

class CalleeFinder {
 public:
  CalleeFinder(const ObjectCode& code, const DebugInfo& debug_info)
      : code_(code), debug_info_(debug_info), linked_(linked_functions(code)) {}

  Result<Callees> find(std::span<const CodePoint> callers, int64_t depth) {
    for (const CodePoint& caller : callers) roots_.insert(caller.copy);
    for (const CodePoint& caller : callers) TRY(visit(caller, {}, depth));
    Callees all{{}, {refusals_.begin(), refusals_.end()}};
    for (auto& [place, callee] : found_) all.found.push_back(std::move(callee));
    return all;
  }

 private:
  // Adds the callees of one copy of a function, which was reached by `path`.
  Result<void> visit(const CodePoint& copy, const CallPath& path, int64_t depth) {
    constexpr size_t kMostCallsFollowed = 1'000'000;
    for (const Callee& callee : direct_callees(copy)) {
      if (++steps_ > kMostCallsFollowed)
        return error("there are too many ways down from it; take a smaller depth");
      if (is_own_tail(callee)) {
        if (tails_.insert(callee.entry).second) {
          TRY(descend(callee, path, depth));
          tails_.erase(callee.entry);
        }
        continue;
      }
      const std::pair place{callee.address(), callee.inlined ? callee.inlined->copy : nullptr};
      found_.try_emplace(place, callee).first->second.paths.push_back(path);
      if (depth > 1) TRY(descend(callee, path, depth - 1));
    }
    return {};
  }

  Result<void> descend(const Callee& callee, CallPath path, int64_t depth) {
    const std::optional<CodePoint> copy =
        callee.inlined ? callee.inlined : debug_info_.point_at(callee.entry->start);
    // A function that the point names has all its calls probed, whoever calls it.
    if (copy && roots_.contains(copy->copy)) return {};
    if (!copy) {
      refuse(callee, "DWARF does not describe it");
    } else if (callee.instruction.is_call()) {
      path.push_back(callee.instruction);
      TRY(visit(*copy, path, depth));
    } else if (callee.inlined || (is_own_tail(callee) && !path.empty())) {
      TRY(visit(*copy, path, depth));
    } else if (!direct_callees(*copy).empty()) {
      refuse(callee, "a tail call leaves no return address to tell it by");
    }
    return {};
  }

  void refuse(const Callee& callee, std::string_view why) {
    refusals_.insert(fmt::format("the calls that {} makes for {} are not probed: {}",
                                 function_name(callee.symbol), function_name(callee.caller), why));
  }

  const std::vector<Callee>& direct_callees(const CodePoint& copy) {
    const auto [known, is_new] = direct_callees_.try_emplace(copy.copy);
    std::vector<Callee>& callees = known->second;
    if (!is_new) return callees;
    std::vector<ObjectCode::Extent> inlined_code;
    for (const CodePoint& inlined : debug_info_.inlined_in(copy)) {
      callees.push_back({copy.function, inlined.function, inlined});
      std::ranges::copy(debug_info_.extents_of(inlined), std::back_inserter(inlined_code));
    }
    for (const ObjectCode::Extent& extent : debug_info_.extents_of(copy)) {
      for (const Instruction& instruction : decode_range(code_.elf(), extent.start, extent.end)) {
        const CodeUnit* entry = function_called_by(instruction);
        const auto holds_instruction = [&](const ObjectCode::Extent& part) {
          return instruction.address >= part.start && instruction.address < part.end;
        };
        if (entry != nullptr && std::ranges::none_of(inlined_code, holds_instruction))
          callees.push_back({copy.function, entry->symbols.front(), {}, instruction, entry});
      }
    }
    return callees;
  }

  // Returns null unless the instruction calls a named function of this object, or jumps to another one.
  const CodeUnit* function_called_by(const Instruction& instruction) const {
    const CodeUnit* unit = destination_of(instruction);
    if (unit == nullptr || unit->symbols.empty() || unit->piece == Piece::cold) return nullptr;
    const CodeUnit* from = code_.unit_at(instruction.address);
    const bool is_own =
        from == unit || (from != nullptr && from->piece == Piece::cold && from->family == unit->family);
    // A function's jump to its own start is a loop.
    return is_own && !instruction.is_call() ? nullptr : unit;
  }

  // Returns the unit at whose start a branch arrives, even by way of the PLT or the GOT.
  const CodeUnit* destination_of(const Instruction& branch) const {
    constexpr uint64_t kLinkageEntrySize = 16;
    if (branch.flow == Flow::indirect_call || branch.flow == Flow::indirect_jump) {
      const auto slot = linked_.find(branch.memory_address());
      return slot != linked_.end() ? slot->second.unit : nullptr;
    }
    if (!branch.is_direct_branch()) return nullptr;
    if (const CodeUnit* unit = code_.unit_at(branch.target))
      return unit->start == branch.target ? unit : nullptr;
    for (const Instruction& one :
         decode_range(code_.elf(), branch.target, branch.target + kLinkageEntrySize)) {
      if (one.flow == Flow::indirect_jump) return destination_of(one);
    }
    return nullptr;
  }

  const ObjectCode& code_;
  const DebugInfo& debug_info_;
  const std::map<uint64_t, LinkedFunction> linked_;
  std::set<void*> roots_;                                // The copies that the point names.
  std::map<void*, std::vector<Callee>> direct_callees_;  // By the copy that makes the calls.
  std::map<std::pair<uint64_t, void*>, Callee> found_;   // By address and inlined copy.
  std::set<const CodeUnit*>
      tails_;  // The tails being visited. They use up no depth, so a cycle would never end.
  std::set<std::string> refusals_;
  size_t steps_ = 0;
};

// The expressions for two registers, as they are in one of the frames on the stack.
struct FrameRegisters {
  std::string stack_pointer = fmt::format("__register({})", port::kStackPointer);
  std::string frame_pointer = fmt::format("__register({})", port::kFramePointer);
};

std::string word_at(const std::string& address, int64_t offset) {
  return fmt::format("__read({} + {}, {})", address, offset, kAddressSize);
}

// Takes one step up the stack from the instruction at `address`, by the unwind table.
Result<FrameRegisters> registers_of_caller(const ObjectCode& code, uint64_t address,
                                           const FrameRegisters& own) {
  const FrameEntry* entry = code.frames().entry_for(address);
  const std::vector<FrameRow> rows = entry != nullptr ? code.frames().rows(*entry) : std::vector<FrameRow>{};
  const auto after = std::ranges::upper_bound(rows, address, {}, &FrameRow::address);
  if (after == rows.begin())
    return error("the code at {:#x} has no unwind table to find its caller by", address);
  const FrameRow& row = *std::prev(after);
  const bool is_by_stack_pointer = row.cfa_register == port::kStackPointer;
  if ((!is_by_stack_pointer && row.cfa_register != port::kFramePointer) || row.return_register)
    return error("the frame at {:#x} is too unusual for a handler to find its caller", address);
  const std::string top =
      fmt::format("{} + {}", is_by_stack_pointer ? own.stack_pointer : own.frame_pointer, row.cfa_offset);
  return FrameRegisters{
      top, row.frame_pointer_offset != 0 ? word_at(top, row.frame_pointer_offset) : own.frame_pointer};
}

// `registers` are those of the function that made the path's last call. Each return address is tested before
// the next frame is read, since only a match says how that frame is laid out.
Result<std::string> test_of_path(const ObjectCode& code, const CallPath& path, FrameRegisters registers) {
  std::string test;
  for (size_t i = path.size(); i-- > 0;) {
    test += fmt::format("{} == __load_bias() + {}", word_at(registers.stack_pointer, -kAddressSize),
                        path[i].end());
    if (i == 0) break;
    test += " && ";
    registers = TRY(registers_of_caller(code, path[i].address, registers));
  }
  return test;
}

Result<std::string> test_of_any_path(const ObjectCode& code, std::span<const CallPath> paths,
                                     const FrameRegisters& caller) {
  constexpr size_t kMostPaths = 200;
  if (paths.size() > kMostPaths) return error("more than {} ways lead to it", kMostPaths);
  std::string test;
  for (const CallPath& path : paths)
    test += (test.empty() ? "" : " || ") + TRY(test_of_path(code, path, caller));
  return test;
}

void move_stack_pointer_up(Place& place) {
  if (place.base == Place::Base::in_register && place.number == port::kStackPointer && !place.loads.empty())
    place.loads.front() -= kAddressSize;
  for (Portion& piece : place.pieces) {
    if (piece.place) move_stack_pointer_up(*piece.place);
  }
}

}  // namespace

Result<Callees> find_callees(const ObjectCode& code, const DebugInfo& debug_info,
                             std::span<const CodePoint> callers, int64_t depth) {
  if (depth < 1 || depth > kDeepestCallee) return error("the depth must be from 1 to {}", kDeepestCallee);
  return CalleeFinder{code, debug_info}.find(callers, depth);
}

Result<std::string> test_of_paths(const ObjectCode& code, uint64_t address, std::span<const CallPath> paths) {
  if (std::ranges::any_of(paths, &CallPath::empty)) return std::string{};
  return test_of_any_path(code, paths, TRY(registers_of_caller(code, address, {})));
}

Result<std::string> test_of_paths_at_exit(const ObjectCode& code, std::span<const CallPath> paths) {
  FrameRegisters caller;
  caller.stack_pointer += fmt::format(" + {}", kAddressSize);
  return test_of_any_path(code, paths, caller);
}

Signature before_call(Signature signature) {
  for (Variable& variable : signature.variables) {
    if (variable.place) move_stack_pointer_up(*variable.place);
  }
  return signature;
}

}  // namespace sonde::script
