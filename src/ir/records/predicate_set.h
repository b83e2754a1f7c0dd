// The tests of a run's probes, fitted to each function that they select.
#pragma once

#include <deque>
#include <set>

#include "ir/records/call_capture.h"

namespace sonde::ir {

class PredicateSet {
 public:
  // By probe. With `apart`, each probe has its own count; otherwise a call counts once if any test passes.
  // With `tracing`, the calls that pass are recorded.
  PredicateSet(std::vector<Predicate> predicates, bool apart, std::optional<RecordOptions> tracing = {});

  bool is_tracing() const { return tracing_.has_value(); }
  RecordOptions record_options() const { return tracing_.value_or(RecordOptions{}); }
  // Of each function that has been fitted, by its capture's number.
  const std::deque<RecordSchema>& schemas() const { return schemas_; }

  bool counts_apart() const { return apart_; }
  bool needs_return() const;
  bool needs_return(std::span<const uint32_t> probes) const;
  bool is_trivial() const;
  // A call counts apart only under tests that differ.
  bool counts_apart(const CallPredicates& predicates) const {
    return apart_ && !predicates.is_trivial() && predicates.size() > 1;
  }

  struct Fitted {
    std::vector<uint32_t> probes;  // Those whose tests fit, in the order of their bits.
    CallPredicates predicates;
  };
  struct Site {
    SiteKind kind;
    std::string_view name;
    std::string prefix;  // What makes a probe of the name.
  };
  // `signature` is asked for only if it is needed.
  Fitted fit(std::span<const uint32_t> probes, const std::function<Signature()>& signature, bool can_return,
             const Site& site);

  // Why the probe's test fits nothing that it has been tried on, if so.
  std::optional<Error> failure(uint32_t probe) const;
  // It has been tried on something, and its filter fitted none of that.
  bool fits_nothing(uint32_t probe) const { return !misfits_[probe].ever_fitted && misfits_[probe].first; }
  // One for each probe whose test fits only some of its functions.
  std::vector<std::string> notes() const;

 private:
  struct Misfits {
    bool ever_fitted = false;
    std::set<std::string> functions;
    std::optional<Error> first;
    std::vector<Misfits> shows;

    void add(std::string_view function, const Result<void>& outcome);
  };

  std::shared_ptr<const CallCapture> plan_capture(std::span<const uint32_t> probes,
                                                  const Signature& signature, const Site& site,
                                                  const RecordOptions& options);

  std::vector<Predicate> predicates_;
  std::vector<Misfits> misfits_;
  bool apart_;
  std::optional<RecordOptions> tracing_;
  std::deque<RecordSchema> schemas_;
  Misfits untyped_;
};

}  // namespace sonde::ir
