// The probes of one program or library, planned once for any number of processes.
#pragma once

#include "engine/bpf/calls/call_engine.h"
#include "engine/bpf/uprobe_placement.h"
#include "probe/function_selector.h"

namespace sonde::bpf {

class ProgramSites {
 public:
  ProgramSites(CallEngine& engine, std::shared_ptr<const ObjectCode> code, std::string label,
               std::string root)
      : engine_(engine), code_(std::move(code)), label_(std::move(label)), root_(std::move(root)) {}

  // `is_patched` is given for an object that also has hooks. A probe there must avoid them, and only counts.
  using IsPatched = std::function<bool(uint64_t start, uint64_t end)>;
  // Returns the code units that will be probed.
  Result<std::vector<uint32_t>> add_functions(std::span<const SelectedUnit> selected,
                                              const IsPatched& is_patched = {});
  Result<void> add_markers(std::span<const SelectedMarker> markers);

  bool empty() const { return kinds_.empty(); }
  const ObjectCode& code() const { return *code_; }

  // Loads the handlers of all that has been added.
  Result<std::vector<UprobeBatch>> load();

 private:
  // Sites that share a handler.
  struct Kind {
    ir::CallPredicates predicates;
    CallHandlers::ProgramKind program_kind;
    std::vector<ProgramSite> sites;
  };

  Result<bool> add_function(std::span<const SelectedUnit* const> pieces, const IsPatched& is_patched);
  Result<void> add_inlined_copies(const SelectedUnit& choice);
  Result<void> add_site(const ir::CallPredicates& predicates, CallHandlers::ProgramKind kind,
                        uint32_t counter, const ProbePoint& point, uint64_t semaphore = 0);
  const DebugInfo* debug_info();

  CallEngine& engine_;
  std::shared_ptr<const ObjectCode> code_;
  std::string label_;
  std::string root_;
  std::optional<std::unique_ptr<DebugInfo>> debug_info_;
  std::map<std::string, Kind> kinds_;
  bool is_hooked_ = false;
};

}  // namespace sonde::bpf
