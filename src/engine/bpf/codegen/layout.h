// Gives each variable of a handler a home: a register, a place on the stack, or one in scratch space.
//
// The body of each loop becomes a BPF function, which bpf_loop calls. What passes into or out of a body
// lives in scratch space, where the verifier does not follow it; so does every text.
#pragma once

#include <map>

#include "engine/bpf/codegen/assembler.h"
#include "ir/program.h"

namespace sonde::bpf {

// Every function keeps these at the top of its stack.
constexpr Memory kContextSlot{frame_pointer, -8};
constexpr Memory kScratchSlot{frame_pointer, -16};
constexpr Memory kWordSlot{frame_pointer, -24};  // For a helper to write to.

constexpr Register kScratch = r9;
constexpr Memory kScratchInUse{kScratch, 0};
constexpr Memory kScratchMisses{kScratch, 8};
constexpr Memory kLoopExit{kScratch, 16};  // The instruction that a body is leaving its loop for, or zero.

struct Home {
  std::optional<Register> in_register;
  Memory memory{frame_pointer};
};

struct Region {
  uint32_t first = 0;  // Of a body: just past its `loop`,
  uint32_t end = 0;    // and just past its `end_loop`.
  uint32_t depth = 0;
  std::map<uint32_t, Home> homes;
  Memory key{frame_pointer};  // Room for any of its keys.

  bool holds(uint32_t instruction) const { return depth == 0 || (instruction >= first && instruction < end); }
};

struct Layout {
  std::vector<Region> regions;      // The whole handler first.
  std::vector<uint32_t> region_of;  // By instruction.
  std::map<uint32_t, Home> shared;
  std::vector<uint32_t> read_unset;  // These need their first zero.
  uint32_t scratch_size = 0;         // Zero if none is needed.
  Memory event_buffer{kScratch};     // The last thing there. Its length is the word before it.

  // The kernel's per-CPU values have only so much room. A larger one is a plain array's, found by the CPU.
  bool has_scratch_per_cpu() const { return scratch_size <= 32'768; }

  // Nothing for a variable that is never used there.
  std::optional<Home> home_of(uint32_t variable, const Region& region) const;
};

// Of a program without calls.
Result<Layout> lay_out(const ir::Program& program);

}  // namespace sonde::bpf
