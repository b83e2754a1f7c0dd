// All of a trace.dat but its events: where they are, and what explains them.
#pragma once

#include <deque>
#include <map>

#include "base/fd.h"
#include "base/mapping.h"
#include "format/tracedat/compression.h"
#include "format/tracedat/layout.h"
#include "kernel/events/event_types.h"
#include "kernel/events/ring_page.h"
#include "model/events/event_log.h"

namespace sonde::trace_dat {

// What one CPU wrote to one instance.
struct CpuData {
  std::string instance;
  int32_t cpu = 0;
  PageLayout pages;
  bool is_compressed = false;  // Each extent is then a count of blocks, followed by the blocks.
  std::vector<Extent> extents;
};

// Part of the file, which is expanded only if it is needed.
struct Section {
  Extent place{};
  bool is_compressed = false;
};

struct Contents {
  static Result<std::unique_ptr<Contents>> read(const Fd& file, uint64_t size);
  explicit Contents(Mapping whole) : mapping(std::move(whole)) {}

  Result<std::string> bytes_of(const Section& section, const char* what);
  uint64_t corrected(uint64_t time) const {
    return (tick_factor != 0 ? static_cast<uint64_t>(__uint128_t{time} * tick_factor >> tick_shift) : time) +
           time_offset;
  }

  Mapping mapping;
  Compression compression = Compression::none;
  PageLayout pages;
  LogFacts facts;
  EventTypes types;
  std::string clock = "local";
  std::string names;  // The tasks' names, as in saved_cmdlines.
  Section symbols;
  uint64_t symbols_start = 0;  // Where the text of kallsyms begins within `symbols`.
  std::optional<Section> kernel_types;
  std::vector<Section> module_types;
  std::vector<CpuData> data;
  uint64_t time_offset = 0;
  uint32_t tick_factor = 0;
  uint32_t tick_shift = 0;
  uint64_t table_bytes = 0;  // The total size of the sections that bytes_of() has read.
};

}  // namespace sonde::trace_dat
