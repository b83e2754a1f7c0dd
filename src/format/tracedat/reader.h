#pragma once

#include "base/fd.h"
#include "kernel/events/record_decoder.h"

namespace sonde::trace_dat {

// `file` must outlive the log. `kallsyms` takes the place of the file's own.
Result<std::unique_ptr<EventLog>> open_log(const Fd& file, uint64_t size, DecoderOptions options,
                                           std::optional<std::string> kallsyms = {});

}  // namespace sonde::trace_dat
