// One page of ftrace's ring buffer.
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

  // Moves to the next record. False at the end, or at damage.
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

// A page of the running kernel's with only the records that `keeps` takes. Empty if it then tells nothing.
std::string sifted_page(Bytes page, const std::function<bool(RawRecord)>& keeps);

}  // namespace sonde
