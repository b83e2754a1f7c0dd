// The beginnings and ends of a hooked script's processes, as their agents report them and their pidfds show.
#pragma once

#include "ir/native/local_handler.h"
#include "ir/records/record_source.h"
#include "script/sites/site.h"

namespace sonde::script {

class ProcessEvents {
 public:
  // Each process's pidfd is added to the epoll set `events`. The references must outlive this.
  ProcessEvents(const Environment& env, ir::SharedRing& ring, int events)
      : env_(env), ring_(ring), events_(events) {}

  // `kind` is process_begin or process_end.
  void add_handler(Site::Kind kind, ir::LocalHandler handler) {
    handlers_.emplace_back(kind, std::move(handler));
  }
  // `drain` makes room in the ring.
  void set_drain(std::function<void()> drain) { drain_ = std::move(drain); }

  // These three are as in patch::HookedScript.
  int32_t begin_program(pid_t pid);
  void meet(pid_t pid);
  void end(pid_t pid);

  // Ends the processes that have gone without a word, as a killed one does.
  void end_those_gone();

 private:
  struct Process {
    Fd watch;
    ir::LocalEvent identity;  // As it was last seen.
    int32_t program = 0;
    bool has_ended = false;
  };

  int32_t program_of(pid_t pid) const;
  void run_handlers(Site::Kind kind, Process& process);

  const Environment& env_;
  ir::SharedRing& ring_;
  int events_;
  std::vector<std::pair<Site::Kind, ir::LocalHandler>> handlers_;
  std::function<void()> drain_;
  std::map<pid_t, Process> processes_;
};

}  // namespace sonde::script
