// Runs a handler's machine code in sonde itself, on the tables that hooks use.
#pragma once

#include "base/mapping.h"
#include "ir/core/ring.h"
#include "ir/native/compiler.h"
#include "ir/native/shared_tables.h"

namespace sonde::ir {

// What a handler sees of the event that sonde runs it for. It has no registers.
struct LocalEvent {
  pid_t process = 0;  // Whose ids it has, and whose memory it reads.
  ProcessFacts facts{};
  std::string name;
  int64_t site = 0;
  std::span<const int64_t> words;
};

class LocalHandler {
 public:
  // `tables` must be open, and outlive the handler.
  static Result<LocalHandler> create(const Program& program, SharedTables& tables);

  // Runs the handler as one transaction, and sends its events to the ring, if there is one. Returns false if
  // it did nothing, because the ring has no room.
  Result<bool> run(const LocalEvent& event, Ring* ring = nullptr) const;

 private:
  SharedTables* tables_ = nullptr;
  std::shared_ptr<void> code_;
  uint32_t entry_ = 0;
  uint32_t frame_words_ = 0;
  uint32_t event_room_ = 0;
};

}  // namespace sonde::ir
