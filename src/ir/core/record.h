// What every engine sends for a trace. A record is a few words, and then the chunks of model/snapshot.h.
#pragma once

#include <cstdint>

namespace sonde::ir::record {

// The head is the kind, flags, and from kLostShift how many events its engine had lost by then.
enum Word : uint32_t {
  kHead,
  kIds,
  kTime,
  kDetail,
  kContext = kDetail + 1,  // Of a call: its stack, unless that is its thread's.
  kCallValues,
};

// A context is a goroutine's address, unless it has this bit.
constexpr int64_t kFiberMark = 1;

constexpr int64_t kKindMask = 0xff;
constexpr int kLostShift = 32;

enum Kind : int64_t {
  kSyscall,     // Its number, and six arguments.
  kSyscallEnd,  // Its result.
  kCall,        // Its shape, shifted up by 32, and its depth; its context; argument registers.
  kCallEnd,     // Its depth, its context and its result.
  kSignalSent,  // The signal's number. The ids are the receiver's.
  kSignal,      // The same, as it is delivered.
  kThreadEnd,   // Its status, as wait() gives it.
};

constexpr int64_t kSuperseded = -1;  // In place of a status: another thread's exec has taken its id.

constexpr int64_t kTentative = 1 << 8;    // A filter awaits the end.
constexpr int64_t kRejected = 1 << 9;     // That filter has failed.
constexpr int64_t kUnfollowed = 1 << 10;  // No end will come.
constexpr int64_t kNoResult = 1 << 11;    // The call ended without returning.
constexpr int64_t kHooked = 1 << 12;      // The depth is among hooked calls, and not the kernel's.
constexpr int64_t kDiscarded = 1 << 13;   // The signal is ignored, and will not be delivered.

// A call's stack is its last chunk, whose size is given as kToTheEnd. It holds the CPU; the size in bytes of
// the kernel's frames, and those; the program's frames, and a zero; an Ending; and a hash, or zero if it is
// not counted. If it is unfinished, there follow the image, an unwind::State, and pages of the stack, as
// StackCopy::add_pages() takes them.
constexpr int64_t kStackChunk = (int64_t{3} << 57) + 16;
constexpr int64_t kWeightChunk = kStackChunk + 1;
constexpr int64_t kToTheEnd = -2;
constexpr int64_t kMostKernelFrames = 127;
enum Ending : int64_t { kStuck, kWhole, kUnfinished };

// A hook gives a frame as its object's number, shifted, and the address in that.
constexpr int kBinaryShift = 40;
constexpr uint64_t kUnknownPlace = 1;

// Set in each hash. Calls whose stack could not be sent are counted under their shape's number.
constexpr uint64_t kHashMark = uint64_t{1} << 62;

template <typename Word>
Word mixed(Word hash, Word word) {
  const Word spread = (hash ^ word) * static_cast<Word>(static_cast<int64_t>(0x9e3779b97f4a7c15));
  return spread ^ spread >> 32;
}

// Where hooks count stacks: after their ring, by open addressing.
struct alignas(32) StackCount {
  uint64_t hash, calls, weight;
};
constexpr uint64_t kStackCounts = 1 << 19;

// A system call of the agent's has this in port::kAgentMarkRegister, exclusive-ored with the stack pointer.
constexpr int32_t kAgentMark = 0x50d4e5a7;

}  // namespace sonde::ir::record
