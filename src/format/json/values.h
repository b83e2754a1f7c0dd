// What the writers of this folder share.
#pragma once

#include <nlohmann/json.hpp>

#include "base/files/sink.h"
#include "model/losses.h"
#include "model/stacks/sample.h"

namespace sonde {

using Json = nlohmann::ordered_json;

// The text is plain ASCII, so that no name can steer a terminal.
inline std::string text_of(const Json& value) {
  return value.dump(-1, ' ', true, Json::error_handler_t::replace);
}

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}
inline Json or_null(std::string_view text) { return text.empty() ? Json() : Json(text); }

inline Json losses_json(const Losses& losses) {
  Json counts = Json::object();
  for (const auto& [loss, count] : losses.counts()) counts[std::string{loss_key(loss)}] = count;
  return counts;
}

inline Json fields_json(const EventFields& fields) {
  Json json = Json::object();
  for (const auto& [name, value] : fields)
    json[std::string{name}] = std::visit([](const auto& held) { return Json(held); }, value);
  return json;
}

// Writes an array with an element on each line, without holding it in memory.
class ArrayWriter {
 public:
  ArrayWriter(Sink& out, std::string_view key) : out_(out) { out.print("\"{}\": [", key); }
  ArrayWriter(const ArrayWriter&) = delete;
  ArrayWriter& operator=(const ArrayWriter&) = delete;
  ~ArrayWriter() { out_.write(empty_ ? "]" : "\n]"); }

  // Starts an element, which the caller writes.
  Sink& next() {
    out_.write(std::exchange(empty_, false) ? "\n  " : ",\n  ");
    return out_;
  }

 private:
  Sink& out_;
  bool empty_ = true;
};

}  // namespace sonde
