// Gives the counted calls their time.
//
// A throttled function's time lies in the self time of the timed call around it, mixed with that call's own
// and with the counting stubs'. The clock has measured the sum, and the samples taken during it tell the
// proportions. So time never leaves the timed call in which it was measured, and the tree adds up.
//
// Each sample is aligned with its timed node (alignment.h), which gives its path in a new tree. Time that is
// not mixed moves to that tree as it is. Mixed time is divided among the paths of its node's samples, and
// nodes that are too short to have samples pool theirs by function. Variances are carried along for the
// errors.
#pragma once

#include "engine/patch/sampling/samples.h"
#include "model/profile/profile.h"

namespace sonde::patch {

// Replaces the tree with one that has the counted calls too, and sets the errors. Returns the time taken out.
int64_t divide_mixed_time(ThreadProfile& thread, const ThreadSamples& samples, double period_ns);

}  // namespace sonde::patch
