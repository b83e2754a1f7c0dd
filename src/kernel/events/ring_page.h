// One page of ftrace's ring buffer. Recordings hold such pages just as the kernel wrote them, perhaps on a
// machine with another byte order or size of long, so sonde parses them itself and checks every length.
//
// A page begins with a 64-bit time and a long (`commit`), which holds the length of the data and two flags
// for dropped events. Each entry begins with 32 bits: 5 for its type or length, and 27 for the time since the
// entry before it. Besides records, there are entries for padding and for times that need more than 27 bits.
#pragma once

#include <functional>

#include "kernel/events/raw_record.h"

namespace sonde {

struct PageLayout {
  uint32_t size = 4096;
  uint32_t long_size = 8;  // The kernel's.
  bool big_endian = false;
};

// The size of a kernel's long, from its events/header_page.
std::optional<uint32_t> long_size_in(std::string_view header_page);

class RingPage {
 public:
  RingPage() = default;
  // `bytes` may be cut short.
  RingPage(Bytes bytes, const PageLayout& layout);

  // Moves to the next record. Returns false at the end of the page, or where it is damaged.
  bool next();
  RawRecord record() const { return record_; }
  uint64_t time() const { return time_; }

  // The events that were lost before this page, or -1 if their number is not known.
  int64_t dropped() const { return dropped_; }
  bool is_damaged() const { return is_damaged_; }

 private:
  RawRecord rest_;
  RawRecord record_;
  uint64_t time_ = 0;
  int64_t dropped_ = 0;
  bool is_cut_ = false;
  bool is_damaged_ = false;
};

// Rebuilds a page of the running kernel with only the records that `keeps` accepts. The result is empty if it
// would have no records and report no dropped events.
std::string filtered_page(Bytes page, const std::function<bool(RawRecord)>& keeps);

}  // namespace sonde
