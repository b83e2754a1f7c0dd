#include "engine/patch/plan/handlers.h"

#include "ir/records/call_capture.h"

namespace sonde::patch {

static_assert(agent::kSavedValues == ir::CallPredicates::kMostSaved);

const ir::NativeCode* Handlers::compile(const ir::Program& program) {
  const auto [place, is_new] = compiled_.try_emplace(program.fingerprint());
  if (is_new) place->second = ir::compile_to_machine_code(program);
  return &place->second;
}

Result<size_t> Handlers::add(const ir::CallPredicates& predicates, bool counts_apart, bool counts_stacks,
                             std::optional<uint64_t> marker) {
  Entry entry{{.address = marker.value_or(0),
               .is_within_function = marker.has_value(),
               .needs_return = predicates.needs_return(),
               .counts_apart = counts_apart}};
  if (!predicates.is_trivial()) {
    const ir::Program filter = TRY(predicates.as_handler());
    entry.filter = compile(filter);
    const auto [known, is_new] = shortcuts_.try_emplace(entry.filter);
    if (is_new && !predicates.needs_return())
      known->second = ir::compile_shortcut(filter, {.is_filter = true});
    if (known->second && !marker) entry.shortcut = &*known->second;
    entry.record.has_shortcut = entry.shortcut != nullptr;
  }
  if (entry.filter != nullptr && entry.filter->frame_words > agent::kLargestFrame)
    return error("its filter would take too much of the program's stack; shorten it");
  std::optional<uint32_t> schema;
  if (const ir::CallCapture* capture = predicates.capture()) {
    const std::optional<ir::Program> recorder = counts_stacks ? capture->as_weigher() : capture->as_handler();
    if (recorder &&
        (recorder->frame.size() > agent::kLargestFrame || recorder->event_room() > agent::kEventBufferWords))
      return error("its values would take too much of the program's stack; --engine uprobes has more room");
    if (recorder) entry.recorder = compile(*recorder);
    entry.record.schema = schema.emplace(capture->number());
    entry.record.is_recorded = true;
    entry.record.only_beneath = predicates.only_beneath();
  }
  const auto [place, is_new] = numbers_.try_emplace({entry.filter, schema, marker}, handlers_.size());
  if (is_new) handlers_.push_back(std::move(entry));
  return place->second;
}

size_t Handlers::add(const ScriptHooks& script, const ScriptPlace& place, bool follows_return) {
  Entry& entry = handlers_.emplace_back();
  const auto add_steps = [&](std::span<const ScriptPlace::Step> steps) {
    for (const auto [handler, site] : steps) entry.steps.push_back({&script.handlers[handler], site});
    return static_cast<uint32_t>(steps.size());
  };
  entry.record.address = place.address;
  entry.record.is_within_function = !place.is_entry;
  entry.record.entering_steps = add_steps(place.entering);
  if (follows_return) entry.record.leaving_steps = add_steps(place.leaving);
  if (place.is_entry && entry.steps.size() == 1 && place.leaving.empty()) {
    const std::optional<ir::NativeCode>& shortcut = entry.steps.front().handler->shortcut;
    if (shortcut) entry.shortcut = &*shortcut;
  }
  return handlers_.size() - 1;
}

std::optional<Handlers::Shortcut> Handlers::shortcut_of(size_t handler) const {
  const Entry& entry = handlers_[handler];
  if (entry.shortcut == nullptr) return std::nullopt;
  return Shortcut{entries_.at(entry.shortcut),
                  entry.steps.empty() ? std::nullopt : std::optional{entry.steps.front().site}};
}

// To an unwinder, a handler is a stub that has been called.
void Handlers::put_code(PlanImage& image, std::vector<StubPosition>& positions) {
  const auto put = [&](const ir::NativeCode* code) {
    if (code == nullptr || entries_.contains(code)) return;
    image.align(ir::kCacheLineSize);
    const uint32_t start = image.size();
    image.put_bytes(as_bytes(code->bytes));
    entries_[code] = start + code->entry;
    positions.push_back({0, start + code->entry, 0, StubPart::hook});
    for (const ir::StackUse& use : code->stack)
      positions.push_back({0, start + use.offset, use.size, StubPart::hook, use.has_saved_base});
  };
  for (const Entry& entry : handlers_) {
    put(entry.filter);
    put(entry.recorder);
    put(entry.shortcut);
    for (const Step& step : entry.steps) put(&step.handler->code);
  }
}

std::vector<uint32_t> Handlers::put_records(PlanImage& image) const {
  std::vector<uint32_t> offsets;
  for (const Entry& entry : handlers_) {
    image.align(alignof(agent::Handler));
    const uint32_t offset = offsets.emplace_back(image.size());
    const auto link = [&](const ir::NativeCode* code) {
      if (code == nullptr) return agent::HandlerCode{};
      return agent::HandlerCode{static_cast<int32_t>(entries_.at(code) - offset), code->frame_words};
    };
    agent::Handler record = entry.record;
    record.filter = link(entry.filter);
    record.recorder = link(entry.recorder);
    image.put(record);
    for (const size_t member : {offsetof(agent::Handler, address), offsetof(agent::Handler, load_bias)})
      image.fix_up(offset + static_cast<uint32_t>(member), agent::FixupKind::object_address);
    for (const auto [handler, site] : entry.steps)
      image.put(agent::ScriptStep{link(&handler->code), site, handler->is_one_step, handler->uses_result,
                                  handler->keeps_values});
  }
  return offsets;
}

}  // namespace sonde::patch
