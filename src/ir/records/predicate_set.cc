#include "ir/records/predicate_set.h"

#include <algorithm>

#include "base/text.h"

namespace sonde::ir {

PredicateSet::PredicateSet(std::vector<Predicate> predicates, bool apart,
                           std::optional<RecordOptions> tracing)
    : predicates_(std::move(predicates)), errors_(predicates_.size()), apart_(apart), tracing_(tracing) {
  for (size_t i = 0; i < predicates_.size(); ++i) errors_[i].shows.resize(predicates_[i].shows.size());
}

bool PredicateSet::needs_return() const { return std::ranges::any_of(predicates_, &Predicate::needs_return); }

bool PredicateSet::needs_return(std::span<const uint32_t> probes) const {
  return std::ranges::any_of(probes, [&](uint32_t probe) { return predicates_[probe].needs_return(); });
}

bool PredicateSet::is_trivial() const { return std::ranges::all_of(predicates_, &Predicate::is_trivial); }

bool PredicateSet::looks_into_program() const {
  return (tracing_ && !tracing_->counts_stacks) ||
         std::ranges::any_of(predicates_, [](const Predicate& predicate) {
           return predicate.filter || !predicate.shows.empty();
         });
}

void PredicateSet::BindErrors::add(std::string_view function, const Result<void>& outcome) {
  ever_bound |= static_cast<bool>(outcome);
  if (outcome) return;
  functions.emplace(function);
  if (!first) first = error("{}: {}", function, outcome.error().message);
}

PredicateSet::Binding PredicateSet::bind(std::span<const uint32_t> probes,
                                         const std::function<Signature()>& signature, bool can_return,
                                         const Site& site) {
  const bool needs_types =
      site.kind == SiteKind::tracepoint || (tracing_ && tracing_->values && site.kind != SiteKind::syscall) ||
      std::ranges::any_of(probes, [&](uint32_t probe) {
        const Predicate& predicate = predicates_[probe];
        return (predicate.filter && predicate.filter->needs_signature()) || !predicate.shows.empty();
      });
  const Signature known = needs_types ? signature() : Signature{};
  std::vector<uint32_t> bound;
  std::vector<Predicate> predicates;
  for (const uint32_t probe : probes) {
    std::optional<Filter>& filter = predicates.emplace_back(predicates_[probe]).filter;
    if (filter && site.kind == SiteKind::tracepoint)
      filter = filter->for_event(site.name, [&](std::string_view name) {
        return std::ranges::count(known.variables, name, &Variable::name) > 0;
      });
    const Result<void> checked = CallPredicates{predicates, known}.check(can_return);
    errors_[probe].add(site.name, checked);
    if (checked) {
      bound.push_back(probe);
    } else {
      predicates.pop_back();
    }
  }
  auto capture = tracing_ && !bound.empty() ? plan_capture(bound, known, site, *tracing_) : nullptr;
  return {std::move(bound), {std::move(predicates), known, std::move(capture)}};
}

std::shared_ptr<const CallCapture> PredicateSet::plan_capture(std::span<const uint32_t> probes,
                                                              const Signature& signature, const Site& site,
                                                              const RecordOptions& options) {
  auto capture = std::make_shared<CallCapture>(schemas_.size(), site.kind, signature, options);
  for (const uint32_t probe : probes) {
    for (size_t i = 0; i < predicates_[probe].shows.size(); ++i)
      errors_[probe].shows[i].add(site.name, capture->show(predicates_[probe].shows[i]));
  }
  if (!signature.why_no_names.empty() && options.values && site.kind != SiteKind::syscall &&
      !predicates_[probes.front()].only_beneath)
    untyped_.add(site.name, Error{signature.why_no_names});
  RecordSchema& schema = schemas_.emplace_back(capture->schema());
  schema.predicate = probes.front();
  schema.name = printable(site.name);
  schema.probe = printable(site.prefix) + schema.name;
  return capture;
}

std::optional<Error> PredicateSet::failure(uint32_t probe) const {
  for (const BindErrors& show : errors_[probe].shows) {
    if (!show.ever_bound && show.first) return show.first;
  }
  return binds_nowhere(probe) ? errors_[probe].first : std::nullopt;
}

std::vector<std::string> PredicateSet::notes() const {
  std::vector<std::string> notes;
  const auto note = [&](const BindErrors& errors, std::string_view what) {
    if (!errors.first) return;
    const std::string& why = errors.first->message;
    notes.push_back(fmt::format("{} {}, such as {}",
                                counted(errors.functions.size(), "function is", "functions are"), what,
                                why.substr(0, why.find('\n'))));
  };
  for (const BindErrors& errors : errors_) {
    if (errors.ever_bound) note(errors, "left out, which a filter or %return does not fit");
    for (const BindErrors& show : errors.shows) {
      if (show.ever_bound)
        note(show, record_options().weighs ? "without weight, since --weight does not fit"
                                           : "shown without a --show value that does not fit");
    }
  }
  note(untyped_, "shown with six registers for arguments");
  return notes;
}

}  // namespace sonde::ir
