// The predicates of a run's probes. A probe may select many functions, and its filter may compile for only
// some. *Binding* checks a predicate against one function's signature, and remembers failures for the report.
#pragma once

#include <deque>
#include <set>

#include "ir/records/call_capture.h"

namespace sonde::ir {

class PredicateSet {
 public:
  // `predicates` has one entry for each probe. With `apart`, each probe has its own count; otherwise a call
  // counts once if any predicate passes. With `tracing`, the calls that pass are recorded.
  PredicateSet(std::vector<Predicate> predicates, bool apart, std::optional<RecordOptions> tracing = {});

  bool is_tracing() const { return tracing_.has_value(); }
  RecordOptions record_options() const { return tracing_.value_or(RecordOptions{}); }
  // The schema of each traced function, indexed by CallCapture::number().
  const std::deque<RecordSchema>& schemas() const { return schemas_; }

  bool counts_apart() const { return apart_; }
  bool needs_return() const;
  bool needs_return(std::span<const uint32_t> probes) const;
  bool is_trivial() const;
  // Whether any handler may read the program's memory, or ask which process it is in.
  bool looks_into_program() const;
  // A function needs a counter for each probe only if it has several, and some have a filter or %return.
  bool counts_apart(const CallPredicates& predicates) const {
    return apart_ && !predicates.is_trivial() && predicates.size() > 1;
  }

  struct Binding {
    std::vector<uint32_t> probes;  // The probes whose predicates were bound, in the order of their bits.
    CallPredicates predicates;
  };
  struct Site {
    SiteKind kind;
    std::string_view name;
    std::string prefix;  // Such as "kernel:". With the name, it spells a probe.
  };
  // Binds the probes' predicates to one site. `signature` is called only if types are needed.
  Binding bind(std::span<const uint32_t> probes, const std::function<Signature()>& signature, bool can_return,
               const Site& site);

  // Returns the error if the probe's filter, or one of its --show values, could be bound to no site so far.
  std::optional<Error> failure(uint32_t probe) const;
  // Whether binding the probe's filter has been tried, and has always failed.
  bool binds_nowhere(uint32_t probe) const { return !errors_[probe].ever_bound && errors_[probe].first; }
  // Returns a note for each filter or --show value that could be bound to only some of its functions.
  std::vector<std::string> notes() const;

 private:
  struct BindErrors {
    bool ever_bound = false;
    std::set<std::string> functions;
    std::optional<Error> first;
    std::vector<BindErrors> shows;

    void add(std::string_view function, const Result<void>& outcome);
  };

  std::shared_ptr<const CallCapture> plan_capture(std::span<const uint32_t> probes,
                                                  const Signature& signature, const Site& site,
                                                  const RecordOptions& options);

  std::vector<Predicate> predicates_;
  std::vector<BindErrors> errors_;
  bool apart_;
  std::optional<RecordOptions> tracing_;
  std::deque<RecordSchema> schemas_;
  BindErrors untyped_;
};

}  // namespace sonde::ir
