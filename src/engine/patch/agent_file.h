// The agent, in a memory file from which the command's processes load it, and sonde's heartbeat in that file.
//
// A process waits for sonde whenever it loads code, and a plan can take seconds to make. But sonde may be
// stopped, or be blocked on its output for as long as a pager is left open, and the command must then go on
// without it. So a thread keeps a word of the file changing while sonde is able to answer, and an agent gives
// up once that has stood still. Nobody else can write to the file.
#pragma once

#include <future>
#include <memory>
#include <thread>

#include "base/fd.h"

namespace sonde::patch {

class AgentFile {
 public:
  static Result<AgentFile> create();
  AgentFile(AgentFile&&) = default;
  ~AgentFile();

  const Fd& file() const { return file_; }
  static uint32_t size();

  // A file that holds only the code of a block of thunks. Thunks outlive a run, and must not look like an
  // agent that is in use.
  Result<int> thunk_file();

  // Call it on the main thread.
  void start_heartbeat();

 private:
  AgentFile() = default;

  Fd file_;
  Fd thunks_;
  std::shared_ptr<void> mapping_;
  uint32_t* heartbeat_ = nullptr;
  std::promise<void> stop_;
  std::thread heartbeat_thread_;
};

}  // namespace sonde::patch
