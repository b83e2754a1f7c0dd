#include "ir/test_set.h"

#include <algorithm>

#include "base/text.h"

namespace sonde::ir {

TestSet::TestSet(std::vector<Test> tests, bool apart, std::optional<RecordOptions> tracing)
    : tests_(std::move(tests)), misfits_(tests_.size()), apart_(apart), tracing_(tracing) {
  for (size_t i = 0; i < tests_.size(); ++i) misfits_[i].shows.resize(tests_[i].shows.size());
}

bool TestSet::needs_return() const { return std::ranges::any_of(tests_, &Test::needs_return); }

bool TestSet::needs_return(std::span<const uint32_t> probes) const {
  return std::ranges::any_of(probes, [&](uint32_t probe) { return tests_[probe].needs_return(); });
}

bool TestSet::is_trivial() const { return std::ranges::all_of(tests_, &Test::is_trivial); }

void TestSet::Misfits::add(std::string_view function, const Result<void>& outcome) {
  ever_fitted |= static_cast<bool>(outcome);
  if (outcome) return;
  functions.emplace(function);
  if (!first) first = error("{}: {}", function, outcome.error().message);
}

TestSet::Fitted TestSet::fit(std::span<const uint32_t> probes, const std::function<Signature()>& signature,
                             bool can_return, const Site& site) {
  const bool needs_types = site.kind == SiteKind::tracepoint ||
                           (tracing_ && tracing_->values && site.kind != SiteKind::syscall) ||
                           std::ranges::any_of(probes, [&](uint32_t probe) {
                             const Test& test = tests_[probe];
                             return (test.filter && test.filter->needs_signature()) || !test.shows.empty();
                           });
  const Signature known = needs_types ? signature() : Signature{};
  std::vector<uint32_t> fitting;
  std::vector<Test> tests;
  for (const uint32_t probe : probes) {
    std::optional<Filter>& filter = tests.emplace_back(tests_[probe]).filter;
    if (filter && site.kind == SiteKind::tracepoint)
      filter = filter->for_event(site.name, [&](std::string_view name) {
        return std::ranges::count(known.variables, name, &Variable::name) > 0;
      });
    const Result<void> checked = CallTests{tests, known}.check(can_return);
    misfits_[probe].add(site.name, checked);
    checked ? fitting.push_back(probe) : tests.pop_back();
  }
  auto capture = tracing_ && !fitting.empty() ? plan_capture(fitting, known, site, *tracing_) : nullptr;
  return {std::move(fitting), {std::move(tests), known, std::move(capture)}};
}

std::shared_ptr<const CallCapture> TestSet::plan_capture(std::span<const uint32_t> probes,
                                                         const Signature& signature, const Site& site,
                                                         const RecordOptions& options) {
  auto capture = std::make_shared<CallCapture>(shapes_.size(), site.kind, signature, options);
  for (const uint32_t probe : probes) {
    for (size_t i = 0; i < tests_[probe].shows.size(); ++i)
      misfits_[probe].shows[i].add(site.name, capture->show(tests_[probe].shows[i]));
  }
  if (!signature.why_no_names.empty() && options.values && site.kind != SiteKind::syscall &&
      !tests_[probes.front()].only_beneath)
    untyped_.add(site.name, Error{signature.why_no_names});
  Shape& shape = shapes_.emplace_back(capture->shape());
  shape.test = probes.front();
  shape.name = printable(site.name);
  shape.probe = printable(site.prefix) + shape.name;
  return capture;
}

std::optional<Error> TestSet::failure(uint32_t probe) const {
  for (const Misfits& show : misfits_[probe].shows) {
    if (!show.ever_fitted && show.first) return show.first;
  }
  return fits_nothing(probe) ? misfits_[probe].first : std::nullopt;
}

std::vector<std::string> TestSet::notes() const {
  std::vector<std::string> notes;
  const auto note = [&](const Misfits& misfits, std::string_view what) {
    if (!misfits.first) return;
    const std::string& why = misfits.first->message;
    notes.push_back(fmt::format("{} {}, such as {}",
                                counted(misfits.functions.size(), "function is", "functions are"), what,
                                why.substr(0, why.find('\n'))));
  };
  for (const Misfits& misfits : misfits_) {
    if (misfits.ever_fitted) note(misfits, "left out, which a filter or %return does not fit");
    for (const Misfits& show : misfits.shows) {
      if (show.ever_fitted)
        note(show, record_options().weighs ? "without weight, since --weight does not fit"
                                           : "shown without a --show value that does not fit");
    }
  }
  note(untyped_, "shown with six registers for arguments");
  return notes;
}

}  // namespace sonde::ir
