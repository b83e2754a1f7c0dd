#include "engine/script/event_engine.h"

#include "base/text.h"

namespace sonde::script {

std::string describe_lost_logs(uint64_t count) {
  return fmt::format(
      "{} came faster than sonde could finish their handlers, so their output is missing, "
      "and their changes to any global that -p2 shows to be in sonde. "
      "Print less, write to a file, or raise -s.",
      counted(count, "event"));
}

}  // namespace sonde::script
