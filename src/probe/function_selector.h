// Which functions and markers of a program's objects a set of `user:` and `usdt:` probes means.
//
// A program may load a library at any time, so probes cannot be resolved once at the start, and a name that
// matches nothing is not yet an error. A selector is shown each object as it appears, and returns the code
// units that the probes pick from it. Meanwhile it remembers which probes have matched, and gathers near
// matches and stripped files for the others, so that it can explain them at the end.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "probe/function_names.h"
#include "probe/syntax.h"
#include "symbols/elf/markers.h"
#include "target/code/file_view.h"

namespace sonde {

struct SelectedUnit {
  uint32_t unit;
  std::string_view symbol;       // The alias that was asked for, or the best one. Empty for an unnamed unit.
  std::vector<uint32_t> probes;  // The indices of the probes that include the unit.
  // If inlined copies are counted, one unit of the function holds the addresses at which they begin.
  std::vector<uint64_t> inlined_entries;
  // The unit is a .part of such a function, whose calls have been counted where its head was inlined.
  bool is_counted_inline = false;
};

struct SelectedMarker {
  Marker marker;
  std::vector<uint32_t> probes;

  std::string name() const { return fmt::format("{}:{}", marker.provider, marker.name); }
};

// Groups the units that can be called by function: a family of clones, or an IFUNC's implementations. To find
// out whether an unnamed unit is called means decoding all the code, unless `are_called` vouches for it.
std::vector<std::vector<const SelectedUnit*>> group_functions(const ObjectCode& code,
                                                              std::span<const SelectedUnit> selected,
                                                              bool are_called = false);

// How many inlined copies one function has.
struct InlinedCopies {
  uint64_t all = 0;
  uint64_t uncounted = 0;
};

// What a selector has learned from the objects that it was shown, for its errors and notes.
struct SelectorFindings {
  struct OfProbe {
    bool object_seen = false;
    bool matched = false;
    bool inlined = false;
    std::vector<std::string> near;
    std::vector<std::string> markers;   // Those of the objects that a `usdt:` probe has missed in.
    std::vector<std::string> stripped;  // The paths of the stripped objects that the probe was tried on.
  };

  std::vector<OfProbe> probes;  // The probes that include, and then those that exclude.
  std::vector<std::pair<std::string, InlinedCopies>> inlined;
};

class FunctionSelector {
 public:
  // An empty `include` means every function outside the runtime libraries. Probes of other kinds select
  // nothing. Fails if a probe gives a path that cannot be read in `view`, or that has no such function.
  static Result<FunctionSelector> create(const std::vector<Probe>& include, const std::vector<Probe>& exclude,
                                         const FileView& view = {});

  // Returns false if select() would return nothing, whatever the object holds.
  bool concerns(const ObjectNames& object) const;

  // Whether the probe, of whatever kind, names this object or gives its path.
  bool is_object_of(size_t probe, const ObjectNames& object) const { return include_[probe].names(object); }
  // Whether a `usdt:` probe names this object or gives its path.
  bool concerns_markers(const ObjectNames& object) const;

  std::vector<SelectedUnit> select(const ObjectNames& object, const ObjectCode& code);

  std::vector<SelectedMarker> select_markers(const ObjectNames& object, const ElfFile& elf);

  // Returns the probes that take an executable's calls into a runtime library that is not itself hooked.
  std::vector<uint32_t> select_import(const ObjectNames& executable, const Import& import);

  // Whether any probe of a program's functions or markers has a wildcard in its name.
  bool has_wildcards() const;
  // Whether one of the probes names its function without a wildcard.
  bool names_without_wildcard(std::span<const uint32_t> probes) const;

  // The inlined copies of each function that a probe names without a wildcard.
  const std::map<std::string, InlinedCopies>& inlined() const { return inlined_; }

  // Makes select() find inlined copies too. That suits only a run that just counts calls, since an inlined
  // copy has no arguments, return or frame.
  void count_inlined_copies() { counts_inlined_ = true; }
  // Records an inlined copy that an engine could not probe after all.
  void miss_inlined_copy(std::string_view symbol);

  // Returns a copy that has seen no object, to select on another thread or in another run. The copy's
  // findings() can then be given to this selector's add_findings().
  FunctionSelector fresh_copy() const;
  SelectorFindings findings() const;
  void add_findings(const SelectorFindings& findings);
  // Returns a text that is equal for selectors that choose alike.
  std::string fingerprint() const;

  bool has_matched(size_t probe) const { return include_[probe].matched; }
  // If the probe has matched nothing so far, this says why and gives the near matches.
  std::optional<Error> unmatched_include(size_t probe) const { return unmatched(include_[probe]); }
  std::vector<std::string> unmatched_excludes() const;

 private:
  struct Pattern : SelectorFindings::OfProbe {
    Probe probe;
    bool selects_functions = true;  // False for a probe of another kind.
    bool excludes = false;
    bool needs_suggestions = true;  // False in a fresh_copy() if the probe had already matched.
    // If the probe's object is a path, these are the file that was there at the start, and the path with its
    // links resolved. The path also matches any earlier or later file there.
    FileId first_file;
    std::string path;

    bool names(const ObjectNames& object) const;
    bool applies_to(const ObjectNames& object) const;
  };

  static Result<Pattern> compile(const Probe& probe, bool excludes, const FileView& view);
  void find_inlined(const std::vector<Pattern*>& patterns, const ObjectCode& code,
                    std::vector<SelectedUnit>& selected);
  static void remember_misses(Pattern& pattern, const ObjectNames& object, const ObjectCode& code);
  static std::optional<Error> unmatched(const Pattern& pattern);

  std::vector<Pattern> include_;
  std::vector<Pattern> exclude_;
  std::map<std::string, InlinedCopies> inlined_;
  bool counts_inlined_ = false;
};

}  // namespace sonde
