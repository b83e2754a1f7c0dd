#include "format/json/stacks.h"

#include "format/json/values.h"

namespace sonde {
namespace {

Json frame_json(const Frame& frame) {
  Json json{{"function", frame.function.empty() ? Json{} : Json(frame.function)},
            {"object", frame.object},
            {"kernel", frame.in_kernel}};
  if (frame.function.empty()) json["address"] = frame.address;
  if (frame.inlined) json["inlined"] = true;
  if (!frame.source.empty()) json["source"] = frame.source;
  return json;
}

void write_set(Sink& out, const Stacks& stacks, const StackSet& set) {
  const Amount total = set.total();
  std::string head = text_of({{"event", set.event},
                              {"weight_of", set.weight.empty() ? Json{} : Json(set.weight)},
                              {"count", total.count},
                              {"weight", total.weight}});
  head.back() = ',';
  out.write(head);
  {
    ArrayWriter array{out, "stacks"};
    for (const StackSet::Stack& stack : set.stacks()) {
      Json json{{"count", stack.amount.count},
                {"weight", stack.amount.weight},
                {"frames", std::vector<FrameId>{stack.frames.begin(), stack.frames.end()}}};
      if (stacks.are_samples) json["comm"] = stacks.origins[stack.origin].comm;
      array.next().write(text_of(json));
    }
  }
  out.write("}");
}

}  // namespace

void write_stacks_json(Sink& out, const Stacks& stacks) {
  std::string head = text_of({{"command", stacks.run.command},
                              {"host", stacks.run.host},
                              {"kernel", stacks.run.kernel},
                              {"losses", losses_json(stacks.run.losses)},
                              {"notes", stacks.run.notes}});
  head.back() = ',';
  out.print("{}\n", head);
  {
    ArrayWriter array{out, "frames"};
    for (FrameId id = 0; id < stacks.frames.size(); ++id)
      array.next().write(text_of(frame_json(stacks.frames[id])));
  }
  out.write(",\n");
  {
    ArrayWriter array{out, "events"};
    for (const StackSet& set : stacks.sets) write_set(array.next(), stacks, set);
  }
  out.write("}\n");
}

void SampleLines::write(const Sample& sample, const SampledEvent& event) {
  Json json{{"time_ns", event.has_time ? Json(sample.time_ns) : Json{}},
            {"pid", sample.pid},
            {"tid", sample.tid},
            {"comm", sample.comm},
            {"cpu", event.has_cpu ? Json(sample.cpu) : Json{}},
            {"probe", event.name},
            {"period", sample.period},
            {"args", Json::object()}};
  if (sample.detail != nullptr) json["args"] = fields_json(sample.detail->fields());
  std::string line = text_of(json);
  line.pop_back();
  line += R"(,"stack":[)";
  for (size_t i = 0; i < sample.stack.size(); ++i) {
    const CodePlace place = sample.stack[i];
    std::string& text =
        texts_[{place, i != 0, sample.given_frames.empty() ? nullptr : sample.given_frames[i]}];
    std::vector<FrameId> ids;
    if (text.empty()) names_.append(sample, i, ids);
    for (const FrameId id : ids) {
      Json frame = frame_json(frames_[id]);
      frame["address"] = place.address;
      text += text_of(frame) + ',';
    }
    line += text;
  }
  line.back() = ']';
  out_.print("{}}}\n", line);
}

}  // namespace sonde
