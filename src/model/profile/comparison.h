// Compares two profiles. They may come from different builds or tools, so addresses and function ids mean
// nothing between them, and they may not even measure the same thing. The comparison therefore picks a
// measure that both have, matches functions by name, and merges both trees into one Flame. That flame's two
// measures are the new figure and the old one, so whatever can draw a profile can draw a comparison.
#pragma once

#include "base/result.h"
#include "model/profile/flame.h"

namespace sonde {

// The indexes of the two sides in Flame::Figures.
constexpr size_t kNew = 0;
constexpr size_t kOld = 1;

struct Comparison {
  struct Side {
    std::string file;
    RunFacts run;
  };

  std::array<Side, 2> sides;  // Indexed by kNew and kOld, as all of the figures are.
  Measure measure;
  Flame flame;                        // The flame has paths only if both profiles do.
  std::vector<Flame::Figures> calls;  // By function, if both profiles have calls beside their times.
  double scale = 1;                   // What the old figures were multiplied by.
  std::vector<std::string> notes;     // Remarks on how the two profiles were matched.

  // The losses and notes of both runs, each prefixed with its file's name, and then `notes`.
  std::vector<std::string> caveats() const;
};

// A file's profiles, one for each of its events.
struct ProfileFile {
  std::string name;
  std::vector<Profile> profiles;
};

// Compares the first measure that both files have. Functions are matched by name, so that a program may have
// been renamed. `normalize` scales the old figures to the sum of the new.
Result<Comparison> compare(ProfileFile old_file, ProfileFile new_file, bool normalize);

inline int64_t change_of(const Flame::Figures& figures) {
  return static_cast<int64_t>(figures[kNew] - figures[kOld]);
}

// The functions, by the size of their change in calls, total or self.
std::vector<FunctionId> changed_functions(const Comparison& comparison, SortKey key);

}  // namespace sonde
