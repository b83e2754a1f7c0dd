// Something that can be probed or chosen, as `list` shows it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace sonde {

enum class ListedKind {
  hardware,
  software,
  tool,
  cache,
  pmu,
  tracepoint,
  syscall,
  kernel,
  user,
  usdt,
  tracer,
  option,
  clock
};

// The name in machine-readable output, and the one for people.
std::string_view kind_key(ListedKind kind);
std::string_view kind_title(ListedKind kind);

struct ListedField {
  std::string name;
  std::string type;
  std::string declaration;
  uint32_t offset = 0;
  uint32_t size = 0;
  bool is_signed = false;
};

struct Listed {
  ListedKind kind;
  std::string name;  // As a command takes it.
  std::string alias;
  std::string object;          // A function's module or file.
  std::optional<bool> in_use;  // Whether a tracer or clock is the current one, or an option is on.
  // The rest is filled in only on request.
  std::string detail;  // A prototype, a marker's arguments or a counter's encoding.
  std::vector<ListedField> fields;
};

struct Listing {
  std::vector<Listed> entries;
  std::vector<std::string> notes;
};

}  // namespace sonde
