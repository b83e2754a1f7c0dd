// What a script's two sides share: control words, globals, and the log of each event.
#pragma once

#include "engine/bpf/maps.h"
#include "ir/core/record.h"
#include "script/kernel/locks.h"

namespace sonde::script {

enum Control : int64_t {
  kRunning,
  kGeneration,  // 0 or 1: which half of a gathered global the kernel adds to.
  kTarget,
  kEpoch,
  kPidLevel,
  kFailures = 8,  // The first is described by the next three.
  kFailedHandler,
  kFailedNode,
  kFailedAddress,
  kTailJumps,
  kSkipped,        // The handlers that could not get their lock.
  kTimerPartRuns,  // The times that a timer's kernel part has got its lock.
  kControlWords
};

struct Storage {
  ir::Table table;
  uint32_t first_word = 0;  // Scalars share their table.
  ir::Table copy;           // What timers work on, laid out in the same way.
};

struct Tables {
  static Result<Tables> create(const Program& program, bpf::Maps& maps);

  ir::Table control;
  std::optional<ir::Table> gathered_scalars;
  std::vector<Storage> globals;
  Locks locks;
  // Only if sonde gathers while probes run. It is then the last part of a gathered array's key.
  bool has_generations = false;
};

// A record is a head; the thread's ids and the time, if the handler needs mappings; entries; and chunks.
namespace log {

constexpr int kGenerationShift = 15;
constexpr int kHandlerShift = 16;
constexpr int kSiteShift = 32;

// An entry begins with its node's id, shifted, and one of these.
enum Entry : int64_t {
  kDone,
  kNumber,
  kText,     // Its length, and then its bytes.
  kFailure,  // The node that failed, and the address.
  kEnd,      // Chunks follow.
  kWords,    // And above: a text in that many more words than this.
};
constexpr int kIdShift = 8;

constexpr int64_t kArgumentsChunk = ir::record::kWeightChunk + 1;
constexpr int64_t kKernelStackChunk = kArgumentsChunk + 1;
constexpr uint32_t kBufferLimit = 64;  // Of each buffer in `argstr`.

constexpr bool has_origin(const Handler& handler) {
  return (handler.captures & (kProgramStack | kMappings)) != 0;
}

}  // namespace log
}  // namespace sonde::script
