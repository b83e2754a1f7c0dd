#pragma once

#include "kernel/perf/perf_event.h"

namespace sonde::perf {

// A dummy event counts nothing. It is opened for its records, its times or its lifetime. It excludes the
// kernel so that an ordinary user may open it.
inline perf_event_attr dummy_event_attributes() {
  perf_event_attr attributes = attributes_for(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY);
  attributes.exclude_kernel = attributes.exclude_hv = 1;
  return attributes;
}

}  // namespace sonde::perf
