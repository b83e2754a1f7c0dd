// The log by which the kernel's part of a handler passes values to sonde's part.
//
// Some of a handler's work, such as formatting, can be done only in sonde. By then the event has passed, and
// its registers and memory are gone. So the kernel appends each value that sonde will need to a log, and
// sends the log as one record if sonde has anything to do. sonde walks the same tree, and takes the value of
// each logged node from the log. An entry carries its node's id, so sonde can skip the entries of a branch
// that the kernel ran only speculatively.
//
// A record holds, in 64-bit words:
// 1. A header, with the generation, the handler's index and the site's index at the shifts below.
// 2. If Handler::logs_origin, a word that says what code the process has, and the time. The first is the
//    thread's ids, or in a hook the number of the latest load. The time also orders two engines' records.
// 3. The entries, in the order in which the kernel came to their nodes.
// 4. If the handler has captures, a kEnd entry and then chunks (ir/core/record.h).
#pragma once

#include "ir/core/record.h"

namespace sonde::script::log {

constexpr int kGenerationShift = 15;
constexpr int kHandlerShift = 16;
constexpr int kSiteShift = 32;

// An entry's first word is its node's id, shifted by kIdShift, and one of these kinds.
enum Entry : int64_t {
  kDone,     // The node succeeded, or a loop began an iteration. Nothing follows.
  kNumber,   // The value follows.
  kText,     // The length follows, and then the bytes.
  kFailure,  // The id of the node that failed follows, and then the faulting address.
  kEnd,      // There are no more entries.
  kWords,    // The kind kWords + N is followed by a zero-padded text of N words.
};
constexpr int kIdShift = 8;

constexpr int64_t kArgumentsChunk = ir::record::kWeightChunk + 1;
constexpr int64_t kKernelStackChunk = kArgumentsChunk + 1;
constexpr int64_t kHookedStackChunk = kKernelStackChunk + 1;
constexpr uint32_t kBufferLimit = 64;  // The most bytes that `argstr` shows of a buffer.

}  // namespace sonde::script::log
