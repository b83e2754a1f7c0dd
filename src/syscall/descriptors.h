// What a file descriptor referred to, decoded from the chunks that were captured for it.
#pragma once

#include <string>

#include "model/events/snapshot.h"

namespace sonde::decode {

struct Descriptor {
  std::string text;  // The file's path, or a description such as "pipe:[123]".
  bool is_escaped = false;
  bool is_deleted = false;
  std::string device;  // "<char 1:3>"
};

constexpr int64_t descriptor_key(int32_t number) {
  return chunk::kDescriptor + static_cast<uint32_t>(number);
}

// `in_detail` adds a device's numbers and a socket's ends.
std::optional<Descriptor> find_descriptor(Snapshot snapshot, int32_t number, bool in_detail);

}  // namespace sonde::decode
