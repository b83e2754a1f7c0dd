// Which functions of a program's objects a set of `user:` probes means.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "probe/function_names.h"
#include "probe/syntax.h"
#include "target/file_view.h"

namespace sonde {

struct SelectedUnit {
  uint32_t unit;
  std::string_view symbol;       // The alias that was asked for, or the best. Empty if it has no name.
  std::vector<uint32_t> probes;  // Which of the probes include it.
};

// The units that can be called, by function: a family of clones, or an IFUNC's implementations.
std::vector<std::vector<const SelectedUnit*>> group_functions(const ObjectCode& code,
                                                              std::span<const SelectedUnit> selected);

class FunctionSelector {
 public:
  // No probes to include means every function outside the runtimes. Probes of other kinds select nothing.
  // Fails for a path that cannot be read in `view`, or has no such function.
  static Result<FunctionSelector> create(const std::vector<Probe>& include, const std::vector<Probe>& exclude,
                                         const FileView& view = {});

  // False if select() would yield nothing, whatever the object holds.
  bool concerns(const ObjectNames& object) const;

  std::vector<SelectedUnit> select(const ObjectNames& object, const ObjectCode& code);

  // The probes that include an executable's calls of a function that is itself left out with its runtime.
  std::vector<uint32_t> select_import(const ObjectNames& executable, const Import& import);

  // By function: the places where one that a probe names outright was inlined, and no hook can see it.
  const std::map<std::string, uint64_t>& inlined() const { return inlined_; }

  bool has_matched(size_t probe) const { return include_[probe].matched; }
  // For a probe that has matched nothing so far: why, and the near matches.
  std::optional<Error> unmatched_include(size_t probe) const { return unmatched(include_[probe]); }
  std::vector<std::string> unmatched_excludes() const;

 private:
  struct Pattern {
    Probe probe;
    std::optional<FileId> file;
    bool excludes = false;
    bool object_seen = false;
    bool matched = false;
    std::vector<std::string> near;
    std::vector<std::string> stripped;  // Paths of the stripped objects that it was tried on.
    bool inlined = false;

    bool applies_to(const ObjectNames& object) const;
  };

  static Result<Pattern> compile(const Probe& probe, bool excludes, const FileView& view);
  void find_inlined(const std::vector<Pattern*>& patterns, const ObjectCode& code);
  static void remember_misses(Pattern& pattern, const ObjectNames& object, const ObjectCode& code);
  static std::optional<Error> unmatched(const Pattern& pattern);

  std::vector<Pattern> include_;
  std::vector<Pattern> exclude_;
  std::map<std::string, uint64_t> inlined_;
};

}  // namespace sonde
