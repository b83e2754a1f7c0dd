// The format in which every engine sends a trace: a few words, and then chunks (model/events/snapshot.h).
#pragma once

#include <cstdint>

namespace sonde::ir::record {

// A record's first words. kHead holds a Kind, flags, and from bit kLostShift the events lost so far.
enum Word : uint32_t {
  kHead,
  kIds,
  kTime,
  kDetail,
  kContext = kDetail + 1,  // In a call's record: its goroutine or fiber, or zero for a thread's stack.
  kCallValues,
};

// A context with this bit is a fiber. One without it is a goroutine's address.
constexpr int64_t kFiberMark = 1;

constexpr int64_t kKindMask = 0xff;
constexpr int kLostShift = 32;

// Each comment lists what the record holds from kDetail on. An event that is no call, such as a tracepoint,
// is sent as a kCall with no end; its schema says which it is.
enum Kind : int64_t {
  kSyscall,     // The call's number, and six arguments.
  kSyscallEnd,  // The result.
  kCall,        // The schema's number << 32 | the depth; the context; argument registers.
  kCallEnd,     // The depth, the context and the result.
  kSignalSent,  // The signal's number. The ids are the receiver's.
  kSignal,      // The signal's number, at its delivery.
  kThreadEnd,   // The status, as wait() gives it.
};

constexpr int64_t kSuperseded = -1;  // In place of a status: another thread's exec has taken its id.

constexpr int64_t kTentative = 1 << 8;    // The call is shown only if a filter passes at its end.
constexpr int64_t kRejected = 1 << 9;     // On an end: that filter has failed.
constexpr int64_t kUnfollowed = 1 << 10;  // No record of the call's end will come.
constexpr int64_t kNoResult = 1 << 11;    // The call ended without returning.
constexpr int64_t kHooked = 1 << 12;      // The depth is among hooked calls, and not the kernel's.
constexpr int64_t kDiscarded = 1 << 13;   // The signal is ignored, and will not be delivered.

// A call's stack is its record's last chunk, whose size is given as kToTheEnd. The chunk holds the CPU; the
// size in bytes of the kernel's frames, and those frames; the program's frames, and a zero; an Ending; and
// the stack's hash, or zero if it is not counted. After kUnfinished there follow the image (see StackTables),
// a mapping id that had no rule or zero, an unwind::State, and pages of the stack for StackCopy::add_pages().
constexpr int64_t kStackChunk = (int64_t{3} << 57) + 16;
constexpr int64_t kWeightChunk = kStackChunk + 1;
constexpr int64_t kToTheEnd = -2;
constexpr int64_t kMostKernelFrames = 127;
enum Ending : int64_t { kStuck, kWhole, kUnfinished };

// The agent writes a frame as its object's number << kBinaryShift | the address within that object.
constexpr int kBinaryShift = 40;
constexpr uint64_t kUnknownPlace = 1;

// Every stack hash has this bit. A call whose stack could not be sent is counted under its schema's number.
constexpr uint64_t kHashMark = uint64_t{1} << 62;

template <typename Word>
Word mixed(Word hash, Word word) {
  const Word spread = (hash ^ word) * static_cast<Word>(static_cast<int64_t>(0x9e3779b97f4a7c15));
  return spread ^ spread >> 32;
}

// The agent counts stacks in a hash table of these, with open addressing, which lies just after its ring.
struct alignas(32) StackCount {
  uint64_t hash, calls, weight;
};
constexpr uint64_t kStackCounts = 1 << 19;

}  // namespace sonde::ir::record
