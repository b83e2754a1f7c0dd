// The field numbers of profile.proto, and the names that sonde gives to what it stores there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace sonde::pprof {

constexpr size_t kMostFrames = 1 << 14;  // In one stack.

enum class ProfileField : uint32_t {
  sample_type = 1,
  sample = 2,
  mapping = 3,
  location = 4,
  function = 5,
  string_table = 6,
  time_nanos = 9,
  duration_nanos = 10,
  comment = 13,
  default_sample_type = 14,
};
enum class ValueTypeField : uint32_t { type = 1, unit = 2 };
enum class SampleField : uint32_t { location_id = 1, value = 2, label = 3 };
enum class LabelField : uint32_t { key = 1, text = 2, number = 3, unit = 4 };
enum class MappingField : uint32_t { id = 1, filename = 5, has_functions = 7 };
enum class LocationField : uint32_t { id = 1, mapping_id = 2, address = 3, line = 4 };
enum class LineField : uint32_t { function_id = 1 };
enum class FunctionField : uint32_t { id = 1, name = 2, system_name = 3 };

constexpr std::string_view kCalls = "calls";
constexpr std::string_view kSamples = "samples";
constexpr std::string_view kTime = "time";
constexpr std::string_view kCount = "count";
constexpr std::string_view kNanoseconds = "nanoseconds";

// Labels of every sample in a profile that keeps threads apart.
constexpr std::string_view kPid = "pid";
constexpr std::string_view kTid = "tid";
constexpr std::string_view kThread = "thread";

// Labels of a function's summary: a sample of one frame whose values are zero, so that pprof drops it.
constexpr std::string_view kSummary = "sonde.object";
constexpr std::string_view kTotal = "sonde.total";
constexpr std::string_view kMax = "sonde.max";
constexpr std::string_view kUntimedCalls = "sonde.untimed_calls";
constexpr std::string_view kUntimedReason = "sonde.untimed_reason";
constexpr std::string_view kSampledCalls = "sonde.sampled_calls";
constexpr std::string_view kLowerBound = "sonde.lower_bound";

// Labels of a summary or a path whose times rest on samples.
constexpr std::string_view kTotalError = "sonde.total_error";
constexpr std::string_view kSelfError = "sonde.self_error";

// Starts the comment that holds the run's facts. pprof hides comments that start with '#'.
constexpr std::string_view kFactsComment = "#sonde ";

}  // namespace sonde::pprof
