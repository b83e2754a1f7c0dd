// The handlers of one object's hooks: their machine code, and the records by which the agent finds it.
#pragma once

#include <map>

#include "engine/patch/plan/code_map.h"
#include "engine/patch/plan/plan_image.h"
#include "engine/patch/plan/script_hooks.h"
#include "ir/filter/filter.h"

namespace sonde::patch {

class Handlers {
 public:
  // Returns the handler's number. Functions whose predicates compile to the same code share one. `marker` is
  // the address of a hook that is not at a function's entry.
  Result<size_t> add(const ir::CallPredicates& predicates, bool counts_apart, bool counts_stacks,
                     std::optional<uint64_t> marker = {});
  // The script must outlive this.
  size_t add(const ScriptHooks& script, const ScriptPlace& place, bool follows_return);

  // Writes the code, and adds what unwinders need to know of it.
  void put_code(PlanImage& image, std::vector<StubPosition>& positions);
  // The offset of the handler's shortcut once the code is written, and the site that it is to be told.
  struct Shortcut {
    uint32_t entry;
    std::optional<uint32_t> site;  // A filter's has none.
  };
  std::optional<Shortcut> shortcut_of(size_t handler) const;
  // Writes the records, after the code. Returns each handler's offset.
  std::vector<uint32_t> put_records(PlanImage& image) const;

 private:
  struct Step {
    const ScriptHandler* handler;
    uint32_t site;
  };
  struct Entry {
    agent::Handler record{};
    const ir::NativeCode* filter = nullptr;
    const ir::NativeCode* recorder = nullptr;
    const ir::NativeCode* shortcut = nullptr;
    std::vector<Step> steps;
  };

  const ir::NativeCode* compile(const ir::Program& program);

  std::vector<Entry> handlers_;
  std::map<std::tuple<const ir::NativeCode*, std::optional<uint32_t>, std::optional<uint64_t>>, size_t>
      numbers_;
  std::map<std::string, ir::NativeCode> compiled_;                            // By fingerprint.
  std::map<const ir::NativeCode*, std::optional<ir::NativeCode>> shortcuts_;  // By filter.
  std::map<const ir::NativeCode*, uint32_t> entries_;  // Where each function begins in the plan.
};

}  // namespace sonde::patch
