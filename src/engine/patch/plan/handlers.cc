#include "engine/patch/plan/handlers.h"

#include <algorithm>

#include "agent/system/system.h"
#include "ir/records/call_capture.h"

namespace sonde::patch {
namespace {

static_assert(agent::kSavedValues == ir::CallPredicates::kMostSaved);

agent::Handler header_of(const ir::Program& program) {
  const auto instructions = static_cast<uint32_t>(program.instructions.size());
  return {instructions,
          static_cast<uint32_t>(sizeof(agent::Handler) + instructions * sizeof(ir::Instruction)),
          static_cast<uint32_t>(program.frame.size()), program.event_limit};
}

uint32_t put_handler(PlanImage& image, const agent::Handler& header, const ir::Program& program) {
  image.align(alignof(agent::Handler));
  const uint32_t offset = image.size();
  image.put(header);
  image.put_table(program.instructions);
  image.put_table(program.constants);
  return offset;
}

}  // namespace

Result<size_t> Handlers::add(const ir::CallPredicates& predicates, bool counts_apart, bool counts_stacks) {
  Entry entry{predicates.is_trivial() ? ir::Program{} : TRY(predicates.as_handler()),
              {},
              predicates.needs_return(),
              counts_apart};
  if (entry.filter.frame.size() > agent::kLargestFrame)
    return error("its filter would take too much of the program's stack; shorten it");
  for (const ir::Instruction& one : entry.filter.instructions) {
    if (one.op == ir::Op::input && static_cast<ir::Input>(one.detail) == ir::Input::machine_register &&
        !agent::Registers::has(one.a.value))
      return error("its filter needs a register that hooks do not save; --engine uprobes can read it");
  }
  std::string key = entry.filter.fingerprint();
  if (const ir::CallCapture* capture = predicates.capture()) {
    const auto has_register = [](uint64_t number) {
      return agent::Registers::has(static_cast<int64_t>(number));
    };
    const ir::Program& recorder =
        entry.recorder.emplace(counts_stacks ? capture->as_weigher(has_register).value_or(ir::Program{})
                                             : capture->as_handler(has_register, capture->number()));
    entry.schema = capture->number();
    entry.only_beneath = predicates.only_beneath();
    if (recorder.frame.size() > agent::kLargestFrame || recorder.event_room() > agent::kEventBufferWords)
      return error("its values would take too much of the program's stack; --engine uprobes has more room");
    key = std::to_string(capture->number());
  }
  const auto [place, added] = numbers_.try_emplace(std::move(key), handlers_.size());
  if (added) handlers_.push_back(std::move(entry));
  return place->second;
}

std::vector<uint32_t> Handlers::put(PlanImage& image) const {
  std::vector<uint32_t> offsets;
  for (const Entry& entry : handlers_) {
    agent::Handler header = header_of(entry.filter);
    header.needs_return = entry.needs_return;
    header.counts_apart = entry.counts_apart;
    header.schema = entry.schema;
    header.only_beneath = entry.only_beneath;
    offsets.push_back(put_handler(image, header, entry.filter));
    if (!entry.recorder) continue;
    header.recorder = put_handler(image, header_of(*entry.recorder), *entry.recorder) - offsets.back();
    image.overwrite(offsets.back(), header);
  }
  return offsets;
}

}  // namespace sonde::patch
