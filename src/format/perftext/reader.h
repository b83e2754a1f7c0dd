// The samples of the text that `perf script` prints.
#pragma once

#include <memory>

#include "base/mapping.h"
#include "model/stacks/frame_names.h"
#include "model/stacks/sample.h"

namespace sonde::perf_text {

// Looks only at the first megabyte.
bool is_perf_script(std::string_view text);

Result<std::unique_ptr<SampleSource>> open_samples(Mapping file, FrameDetail detail);

}  // namespace sonde::perf_text
