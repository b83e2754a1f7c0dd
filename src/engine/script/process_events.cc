#include "engine/script/process_events.h"

#include <sys/epoll.h>
#include <sys/stat.h>

#include "agent/shared/arena.h"
#include "engine/patch/agent_channel.h"
#include "ir/native/process_facts.h"
#include "target/process.h"

namespace sonde::script {

int32_t ProcessEvents::program_of(pid_t pid) const {
  struct stat status {};
  if (env_.followed_in_hooks.empty() || ::stat((live_folder(pid) + "/exe").c_str(), &status) != 0) return 0;
  for (const Object* object : env_.followed_in_hooks) {
    if (object->elf().id() == FileId{status.st_dev, status.st_ino}) return object->elf().descriptor().get();
  }
  return 0;
}

int32_t ProcessEvents::begin_program(pid_t pid) {
  const int32_t program = program_of(pid);
  if (handlers_.empty()) return program;
  end_those_gone();
  Process& process = processes_[pid];
  if (!process.watch) {
    process.watch = watch_process(pid);
    patch::watch_for_input(events_, process.watch);
  }
  process.identity.process = pid;
  process.program = program;
  run_handlers(Site::Kind::process_begin, process);
  return program;
}

// The number may be that of a process which has gone.
void ProcessEvents::meet(pid_t pid) {
  end_those_gone();
  if (!processes_.contains(pid)) begin_program(pid);
}

void ProcessEvents::end(pid_t pid) {
  meet(pid);
  const auto found = processes_.find(pid);
  if (found != processes_.end() && !std::exchange(found->second.has_ended, true))
    run_handlers(Site::Kind::process_end, found->second);
}

void ProcessEvents::end_those_gone() {
  constexpr int kBatch = 64;
  std::array<epoll_event, kBatch> ready{};
  for (int count = kBatch; count == kBatch && !processes_.empty();) {
    count = ::epoll_wait(events_, ready.data(), kBatch, 0);
    for (const epoll_event& event : std::span{ready}.first(static_cast<size_t>(std::max(count, 0)))) {
      const auto gone = std::ranges::find(processes_, event.data.fd,
                                          [](const auto& one) { return one.second.watch.get(); });
      if (gone == processes_.end()) continue;
      if (!gone->second.has_ended) run_handlers(Site::Kind::process_end, gone->second);
      ::epoll_ctl(events_, EPOLL_CTL_DEL, event.data.fd, nullptr);
      processes_.erase(gone);
    }
  }
}

// A process that has been reaped keeps the name and the facts that it was last seen with.
void ProcessEvents::run_handlers(Site::Kind kind, Process& process) {
  ir::LocalEvent& event = process.identity;
  const std::string folder = proc_folder(event.process);
  if (const std::optional<Thread> first = thread_in(folder)) event.name = first->name;
  event.facts = ir::read_process_facts(event.process).value_or(event.facts);
  std::array<int64_t, agent::kScriptWords> words{};
  words[agent::kProgramNumber] = process.program;
  event.words = words;
  for (const auto& [its_kind, handler] : handlers_) {
    constexpr int kAttempts = 1000;
    bool has_run = its_kind != kind;
    for (int attempt = 0; !has_run && attempt < kAttempts; ++attempt) {
      if (attempt > 0) drain_();
      const Result<bool> outcome = handler.run(event, &ring_.ring());
      has_run = outcome && *outcome;
    }
    if (!has_run) ++ring_.ring().tally(ir::Ring::Tally::lost_events);
  }
  event.words = {};
}

}  // namespace sonde::script
