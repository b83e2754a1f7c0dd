// The record of a sampled tracepoint, as text and as fields.
#pragma once

#include "kernel/events/event_columns.h"

namespace sonde {

class EventPrinter final : public EventDetail, TypedFields {
 public:
  EventPrinter(bool big_endian, uint32_t long_size) : record_{{}, big_endian} {
    types_.tables().long_size = long_size;
  }

  EventTypes& types() { return types_; }

  // Chooses the record that the following functions describe. Returns false if no event has this id.
  bool select(uint64_t id, Bytes record) {
    record_.bytes = record;
    return (type_ = types_.find(id)) != nullptr;
  }
  std::string text() const override {
    TextBuffer out;
    type_->write(out, record_, types_.tables());
    return std::string{out.text()};
  }
  EventFields fields() const override { return type_->values(record_); }
  const TypedFields& typed() const override { return *this; }

 private:
  EventColumns& own_columns() const {
    return columns_.try_emplace(type_, *type_, types_.tables(), nullptr, true).first->second;
  }
  std::vector<Column> columns(View /*view*/) const override { return own_columns().columns(); }
  void fill(View /*view*/, Cells& cells) const override { own_columns().fill(record_, cells); }

  mutable std::map<const EventType*, EventColumns> columns_;
  EventTypes types_;
  const EventType* type_ = nullptr;
  RawRecord record_;
};

}  // namespace sonde
