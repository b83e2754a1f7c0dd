// The bytes of a plan, as they are put together.
#pragma once

#include <cstring>
#include <initializer_list>
#include <string>
#include <vector>

#include "agent/shared/plan.h"
#include "base/cursor.h"

namespace sonde::patch {

class PlanImage {
 public:
  PlanImage() { put(agent::PlanHeader{}); }

  void reserve(size_t hooks) {
    bytes_.reserve(hooks * 512);
    fixups_.reserve(hooks * 12);
  }

  uint32_t size() const { return static_cast<uint32_t>(bytes_.size()); }

  template <typename Value>
  void put(const Value& value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void put_bytes(Bytes bytes) { bytes_ += as_text(bytes); }
  void put_bytes(std::initializer_list<uint8_t> bytes) { put_bytes(Bytes{bytes.begin(), bytes.size()}); }

  // A value that the agent completes.
  template <typename Value>
  void put_fixed_up(Value value, agent::FixupKind kind) {
    fix_up(size(), kind);
    put(value);
  }
  void fix_up(uint32_t offset, agent::FixupKind kind) { fixups_.push_back({offset, kind}); }

  // Writes a 32-bit displacement to `target` in the plan, relative to the displacement's own end.
  void put_distance(uint32_t target) { put(target - (size() + uint32_t{sizeof target})); }

  template <typename Value>
  void overwrite(uint32_t offset, const Value& value) {
    std::memcpy(&bytes_[offset], &value, sizeof value);
  }

  void align(size_t unit, uint8_t fill = 0) { bytes_.append(-bytes_.size() % unit, static_cast<char>(fill)); }

  template <typename Entry>
  agent::PlanTable put_table(const std::vector<Entry>& entries) {
    align(alignof(uint64_t));
    const agent::PlanTable table{size(), static_cast<uint32_t>(entries.size())};
    bytes_.append(reinterpret_cast<const char*>(entries.data()), entries.size() * sizeof(Entry));
    return table;
  }

  const std::vector<agent::Fixup>& fixups() const { return fixups_; }
  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
  std::vector<agent::Fixup> fixups_;
};

}  // namespace sonde::patch
