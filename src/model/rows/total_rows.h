// Results that are sums, and not events, as rows.
#pragma once

#include "model/counts.h"
#include "model/profile/presentation.h"
#include "model/rows/row.h"
#include "model/stacks/stacks.h"

namespace sonde {

// A row for each function or, for a tree, each call path.
void add_profile_rows(RowSink& sink, const Profile& profile, const Presentation& presentation);

// A row for each distinct stack of each event.
void add_stack_rows(RowSink& sink, const Stacks& stacks);

// A row for each count. `start_unix_ns` is when the run began.
void add_count_rows(RowSink& sink, const CountTable& table, int64_t start_unix_ns);

// The name that tells a count from the others of its table, such as "cycles CPU3".
std::string count_label(const Count& count);

}  // namespace sonde
