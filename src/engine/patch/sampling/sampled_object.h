// What unwinding a sample needs to know about one object's code.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <memory>

#include "base/mapping.h"
#include "engine/patch/plan/code_map.h"
#include "engine/patch/plan/plan_cache.h"
#include "symbols/unwind/unwind_rules.h"

namespace sonde::patch {

class SampledObject {
 public:
  // Null if its files cannot be read.
  static std::unique_ptr<SampledObject> of_plan(const CachedPlan& plan);
  static std::unique_ptr<SampledObject> of_file(Result<ElfFile> elf);

  struct Place {
    unwind::Rule rule;
    uint32_t function = kNoFunction;  // Within the object.
    // If the address is the last byte of a call: the function that it calls, where the code tells.
    uint32_t callee = kNoFunction;
    uint64_t callee_address = 0;
    bool ends_call = false;
  };
  const Place& at(uint64_t address);

  struct Import {
    uint32_t function;
    uint64_t slot;  // The word that holds the import's address.
  };
  // The hooked imports that the function at this address can reach by jumps alone.
  const std::vector<Import>& tail_called_imports(uint64_t function);

  // The position that holds at an offset in the plan, or null outside the stubs.
  const StubPosition* stub_at(uint64_t offset) const;

  // For a function that keeps a frame pointer: the least distance from its stack pointer up to that.
  uint64_t least_frame_size(uint64_t address) const;

 private:
  explicit SampledObject(ElfFile elf) : elf_(std::move(elf)), rules_(elf_) {}
  const FunctionRange* range_at(uint64_t address) const;
  void read_call(uint64_t return_address, Place& place) const;

  ElfFile elf_;
  UnwindRules rules_;
  std::optional<Mapping> image_;
  std::span<const FunctionRange> ranges_;
  std::span<const StubPosition> stubs_;
  absl::flat_hash_set<uint32_t> imports_;
  absl::flat_hash_map<uint64_t, Place> places_;
  absl::flat_hash_map<uint64_t, std::vector<Import>> tail_called_imports_;
};

}  // namespace sonde::patch
