// The numbers of trace-cmd's file format, versions 6 and 7.
#pragma once

#include <cstdint>
#include <string_view>

namespace sonde::trace_dat {

constexpr std::string_view kMagic = "\x17\x08\x44tracing";

// A section has the number of the option that points at it.
enum Id : uint16_t {
  kOptions = 0,  // As an option, it ends the list.
  kDate = 1,
  kCpuStatistics = 2,
  kBuffer = 3,
  kClock = 4,
  kUname = 5,
  kTimeOffset = 7,
  kCpuCount = 8,
  kVersion = 9,
  kTimeShift = 12,
  kTicksToNanoseconds = 14,
  kStrings = 15,
  kPageHeaders = 16,
  kOwnFormats = 17,
  kFormats = 18,
  kSymbols = 19,
  kPrintStrings = 20,
  kNames = 21,
  kLatencyText = 22,
  kTypes = 23,
  // No option points at these, so trace-cmd ignores them.
  kModuleTypes = 0x5301,  // The module's name, a NUL, and its BTF.
  kPages = 0x5302,        // In a recording under way: a CPU's number in 8 bytes, and its next pages.
  kScratch = 0x5303,      // Compressed blocks, while a recording is being finished.
};

struct Extent {
  uint64_t offset;
  uint64_t size;
};

constexpr uint16_t kIsCompressed = 1;
constexpr uint64_t kSectionHeaderSize = 16;

inline bool is_trace_dat(std::string_view start) { return start.starts_with(kMagic); }

}  // namespace sonde::trace_dat
