#include "model/listing.h"

#include <array>

namespace sonde {
namespace {

// The key and the title of each ListedKind, in order.
constexpr std::array<std::pair<std::string_view, std::string_view>, 13> kKinds = {{
    {"hardware", "Hardware event"},
    {"software", "Software event"},
    {"tool", "Tool event"},
    {"cache", "Hardware cache event"},
    {"pmu", "Kernel PMU event"},
    {"tracepoint", "Tracepoint event"},
    {"syscall", "System call"},
    {"kernel", "Kernel function"},
    {"user", "Program function"},
    {"usdt", "Static marker"},
    {"tracer", "Tracer"},
    {"option", "Trace option"},
    {"clock", "Trace clock"},
}};

}  // namespace

std::string_view kind_key(ListedKind kind) { return kKinds[static_cast<size_t>(kind)].first; }
std::string_view kind_title(ListedKind kind) { return kKinds[static_cast<size_t>(kind)].second; }

}  // namespace sonde
