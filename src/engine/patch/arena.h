// sonde's side of one program's shared memory.
#pragma once

#include <optional>
#include <vector>

#include "agent/shared/arena.h"
#include "engine/patch/plan/plan_cache.h"
#include "ir/records/record_source.h"

namespace sonde::patch {

struct RecordingOptions {
  static constexpr uint32_t kDefaultMaxNodes = 1 << 21;
  static constexpr uint32_t kLargestMaxNodes = 1 << 25;

  agent::Mode mode = agent::Mode::timed;
  bool per_thread = false;
  bool calibrate = true;
  uint32_t max_nodes = kDefaultMaxNodes;
  bool histograms = false;
  const ir::SharedRing* ring = nullptr;  // The ring of a trace, or null.
  bool takes_stacks = false;
  bool samples = false;  // Mode::throttled needs samples, and Mode::timed is corrected by them.
  // The engine sets these.
  agent::ScriptSettings script{};
  bool reads_memory = false;
  bool has_filters = false;
  bool awaits_returns = false;
  bool samples_by_ptrace = false;
  double nanoseconds_per_tick = 1;
};

class Arena {
 public:
  static Result<Arena> create(const RecordingOptions& options);

  const Fd& file() const { return file_; }
  uint32_t size() const { return size_; }

  struct Admitted {
    const CachedPlan* plan;
    uint32_t number;  // From one.
    uint32_t first_function;
  };
  // Gives the plan and its functions their numbers here. Nothing if the numbers have run out.
  std::optional<Admitted> admit(const CachedPlan& plan);
  const std::vector<Admitted>& plans() const { return admitted_; }

  // Maps this arena's function numbers, less agent::kFirstFunction, to the numbers among all plans.
  const std::vector<uint32_t>& functions() const { return functions_; }

  // Writes a word of the header or of a record.
  void set_word(size_t offset, uint32_t word) const;

  // Tells the processes that still use it to record no more.
  void stop() const;

  // True once no process has it mapped, after which it can never change.
  bool is_abandoned() const;

 private:
  Arena(Fd file, uint32_t size) : file_(std::move(file)), size_(size) {}

  Fd file_;
  uint32_t size_;
  std::vector<Admitted> admitted_;
  std::vector<uint32_t> functions_;
};

}  // namespace sonde::patch
