// Two profiles of one measure, side by side.
#pragma once

#include "base/result.h"
#include "model/profile/flame.h"

namespace sonde {

// Places in Flame::Figures.
constexpr size_t kNew = 0;
constexpr size_t kOld = 1;

struct Comparison {
  struct Side {
    std::string file;
    RunFacts run;
  };

  std::array<Side, 2> sides;  // By kNew and kOld, as all of the figures are.
  Measure measure;
  Flame flame;                        // It has paths only if both profiles do.
  std::vector<Flame::Figures> calls;  // By function, if both profiles have calls beside their times.
  double scale = 1;                   // What the old figures were multiplied by.
  std::vector<std::string> notes;     // On how the two were matched.

  // Of both runs, each after its file's name, and then the comparison's own.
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
