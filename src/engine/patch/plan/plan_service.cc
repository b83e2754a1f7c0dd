#include "engine/patch/plan/plan_service.h"

#include <malloc.h>
#include <sys/stat.h>

#include "base/thread.h"

namespace sonde::patch {

void PlanService::request(Object object, Done done) {
  struct stat status {};
  if (::fstat(object.file.get(), &status) != 0) return done(error("the process could not open its file"));
  const Key key{status.st_dev,          status.st_ino,        status.st_size,    status.st_ctim.tv_sec,
                status.st_ctim.tv_nsec, object.is_executable, object.is_injected};
  const auto [place, is_new] = entries_.try_emplace(key);
  if (place->second.plan != nullptr) return done(place->second.plan);
  place->second.waiting.push_back(std::move(done));
  if (!is_new) return;

  PlanRequest request{object.spelled,
                      object.is_executable,
                      object.root,
                      selector_.fresh_copy(),
                      mode_,
                      kernel_probes_,
                      {},
                      object.is_injected,
                      true,
                      std::move(object.changed_code),
                      script_ || predicates_.looks_into_program(),
                      script_};
  const bool needs_predicates = !predicates_.is_trivial() || predicates_.is_tracing();
  // The thread may outlive this service, and touches it only in tasks that the service itself runs.
  if (needs_predicates)
    request.with_predicates = [this, queue = queue_](const auto& use) {
      queue->run_on_loop([&] { use(predicates_); });
    };
  const auto file = std::make_shared<Fd>(std::move(object.file));
  std::thread planner = start_thread([this, queue = queue_, key, file, request] {
    Result<CachedPlan> made = make_plan(std::move(*file), request);
    queue->run_on_loop([&] { finish(key, std::move(made)); });
    // Each thread has a heap of its own, so the next one could not use what this one has freed.
    ::malloc_trim(0);
  });
  if (planner.joinable()) return planner.detach();
  if (needs_predicates) request.with_predicates = [this](const auto& use) { use(predicates_); };
  finish(key, make_plan(std::move(*file), request));
}

void PlanService::finish(const Key& key, Result<CachedPlan> made) {
  Entry& entry = entries_.at(key);
  const std::vector<Done> waiting = std::exchange(entry.waiting, {});
  if (!made) {
    entries_.erase(key);
    for (const Done& done : waiting) done(made.error());
    return;
  }
  selector_.add_findings(made->plan.findings);
  entry.plan = &cache_.add(made.take());
  for (const Done& done : waiting) done(entry.plan);
}

}  // namespace sonde::patch
