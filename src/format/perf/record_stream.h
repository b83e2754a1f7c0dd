// A file's records, decompressed and in time order.
#pragma once

#include "format/perf/header.h"
#include "model/profile/profile.h"

namespace sonde::perf_data {

using RecordTaker = std::function<Result<void>(PerfRecord&, const Header::Event*)>;

// `mapped` is the whole file, whose pages are released once they have been read. The records of a pipe add to
// `header`. What was skipped or cut short is noted in `facts`.
Result<void> read_records(Bytes mapped, Cursor records, Header& header, RunFacts& facts,
                          const RecordTaker& take);

}  // namespace sonde::perf_data
