// Register allocation: gives each variable of a handler a *home*.
//
// BPF has four registers that survive a helper's call (r6 to r9) and 512 bytes of stack. Integers and rows
// get those registers by linear scan, and spill to the stack. Texts, the event buffer and integers that
// overflow the stack go to *scratch space*: a map value for each CPU, which a handler claims as it starts.
//
// The body of each loop becomes a BPF function, which bpf_loop calls, and has registers and stack of its own.
// A variable that is live across a body's border is in scratch space too. On the stack, Linux 6.1's verifier,
// which checks a body as if it ran once, would take it for a constant.
#pragma once

#include <map>

#include "engine/bpf/codegen/assembler.h"
#include "ir/program.h"

namespace sonde::bpf {

// Every BPF function keeps these at the top of its stack: the program's context, kScratch, and a spare word.
constexpr Memory kContextSlot{frame_pointer, -8};
constexpr Memory kScratchSlot{frame_pointer, -16};
constexpr Memory kWordSlot{frame_pointer, -24};  // For a helper to write to.

// kScratch points at the claimed scratch area, which begins with these three words.
constexpr Register kScratch = r9;
constexpr Memory kScratchInUse{kScratch, 0};
constexpr Memory kScratchMisses{kScratch, 8};
constexpr Memory kLoopExit{kScratch, 16};  // The instruction that a body is leaving its loop for, or zero.

struct Home {
  std::optional<Register> in_register;
  Memory memory{frame_pointer};
};

// The code of one BPF function: the whole handler, or a loop's body.
struct Region {
  uint32_t first = 0;  // For a body, the instruction just past its `loop`.
  uint32_t end = 0;    // For a body, the instruction just past its `end_loop`.
  uint32_t depth = 0;
  std::map<uint32_t, Home> homes;
  Memory key{frame_pointer};  // Where the key of a table operation is assembled.

  bool holds(uint32_t instruction) const { return depth == 0 || (instruction >= first && instruction < end); }
};

struct Layout {
  std::vector<Region> regions;       // The whole handler first.
  std::vector<uint32_t> region_of;   // By instruction.
  std::map<uint32_t, Home> shared;   // The variables in scratch space, which all regions see.
  std::vector<uint32_t> read_unset;  // The variables that may be read before they are set, and need zeroing.
  uint32_t scratch_size = 0;         // Zero if none is needed.
  Memory event_buffer{kScratch};     // It comes last in scratch space, after a word with its length.

  // The kernel limits a per-CPU map value to 32 KiB. Larger scratch space is a plain array, indexed by CPU.
  bool has_scratch_per_cpu() const { return scratch_size <= 32'768; }

  // Returns nothing for a variable that the region never uses.
  std::optional<Home> home_of(uint32_t variable, const Region& region) const;
};

// The verifier tracks the values in registers and on the stack, and follows a path anew for each combination
// of them that can decide a branch. Twenty flags that are set and later tested take it past its limit. It
// tracks nothing in scratch space, so a handler whose integers are all there is a little slower, but has few
// paths.
enum class Integers { in_registers, in_scratch };

Result<Layout> lay_out(const ir::Program& program, Integers integers);

}  // namespace sonde::bpf
