// Which functions of a program's objects a set of `user:` probes means.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "probe/function_names.h"
#include "probe/syntax.h"
#include "target/code/file_view.h"

namespace sonde {

struct SelectedUnit {
  uint32_t unit;
  std::string_view symbol;       // The alias that was asked for, or the best. Empty if it has no name.
  std::vector<uint32_t> probes;  // Which of the probes include it.
  // One unit of a function has the places where its inlined copies begin, if those are to be counted. Calls
  // of its split-off tail have then been counted already.
  std::vector<uint64_t> inlined_entries;
  bool is_counted_at_heads = false;
};

// The units that can be called, by function: a family of clones, or an IFUNC's implementations.
// Finding out whether a unit without a name is called takes a decoding of all the code, which `are_called`
// spares.
std::vector<std::vector<const SelectedUnit*>> group_functions(const ObjectCode& code,
                                                              std::span<const SelectedUnit> selected,
                                                              bool are_called = false);

// Of one function.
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
    std::vector<std::string> stripped;  // Paths of the stripped objects that it was tried on.
  };

  std::vector<OfProbe> probes;  // Those that include, and then those that exclude.
  std::vector<std::pair<std::string, InlinedCopies>> inlined;
};

class FunctionSelector {
 public:
  // No probes to include means every function outside the runtimes. Probes of other kinds select nothing.
  // Fails for a path that cannot be read in `view`, or has no such function.
  static Result<FunctionSelector> create(const std::vector<Probe>& include, const std::vector<Probe>& exclude,
                                         const FileView& view = {});

  // False if select() would yield nothing, whatever the object holds.
  bool concerns(const ObjectNames& object) const;

  // Whether a probe of any kind gives this object, by name or by path.
  bool is_object_of(size_t probe, const ObjectNames& object) const { return include_[probe].names(object); }

  std::vector<SelectedUnit> select(const ObjectNames& object, const ObjectCode& code);

  // The probes that include an executable's calls of a function that is itself left out with its runtime.
  std::vector<uint32_t> select_import(const ObjectNames& executable, const Import& import);

  // Whether one of the probes names its function without a wildcard.
  bool names_outright(std::span<const uint32_t> probes) const;

  // By function: the places where one that a probe names outright was inlined.
  const std::map<std::string, InlinedCopies>& inlined() const { return inlined_; }

  // For a run that needs no more of a call than that it began. An inlined copy has no arguments, return or
  // frame.
  void count_inlined_copies() { counts_inlined_ = true; }
  // For one that an engine could not probe after all.
  void miss_inlined_copy(std::string_view symbol);

  // A copy that has seen no object, so that one can be selected from on another thread, or in another run.
  // What that copy then finds is added here.
  FunctionSelector fresh_copy() const;
  SelectorFindings findings() const;
  void add_findings(const SelectorFindings& findings);
  // Equal for selectors that choose alike.
  std::string fingerprint() const;

  bool has_matched(size_t probe) const { return include_[probe].matched; }
  // For a probe that has matched nothing so far: why, and the near matches.
  std::optional<Error> unmatched_include(size_t probe) const { return unmatched(include_[probe]); }
  std::vector<std::string> unmatched_excludes() const;

 private:
  struct Pattern : SelectorFindings::OfProbe {
    Probe probe;
    bool selects_functions = true;  // It is false for a probe of another kind.
    bool excludes = false;
    bool needs_hints = true;  // Otherwise it has matched in the selector that this one was copied from.
    // Where the probe's object is a path: the file that was there at the start, and the path with its links
    // resolved, which also means any earlier or later file there.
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
