#include "model/rows/sample_rows.h"

namespace sonde {

void SampleRows::add(const Sample& sample, const SampledEvent& event) {
  const TypedFields* fields = sample.detail != nullptr ? &sample.detail->typed() : nullptr;
  const auto [place, is_new] = types_.try_emplace({sample.event, fields != nullptr});
  RowType& type = place->second;
  if (is_new) {
    type = {event.name,
            event.is_tracepoint ? RowType::Kind::tracepoint : RowType::Kind::other,
            {.time = true, .cpu = event.has_cpu, .pid = true, .task = true}};
    if (fields != nullptr) type.columns = fields->columns(TypedFields::View::event);
    type.fields = type.columns.size();
    type.columns.insert(type.columns.end(), {{"period", ColumnType::uint64},
                                             {"function"},
                                             {"object"},
                                             {"stack", ColumnType::text, Column::Form::list}});
  }
  names_.name_all(sample, stack_);
  for (auto id = static_cast<FrameId>(texts_.size()); id < frames_.size(); ++id)
    texts_.push_back(frames_[id].name_and_source());

  cells_.clear();
  if (fields != nullptr) fields->fill(TypedFields::View::event, cells_);
  cells_.add_number(sample.period);
  cells_.add_text(texts_[stack_.front()]);
  cells_.add_text(frames_[stack_.front()].object);
  const size_t list = cells_.open_list();
  for (const FrameId id : stack_) cells_.add_text(texts_[id]);
  cells_.close_list(list);
  sink_.add({.type = &type,
             .cells = &cells_,
             .time_ns = event.has_time ? std::optional{static_cast<int64_t>(sample.time_ns & INT64_MAX)}
                                       : std::nullopt,
             .cpu = sample.cpu,
             .pid = sample.pid,
             .tid = sample.tid,
             .comm = sample.comm});
}

}  // namespace sonde
