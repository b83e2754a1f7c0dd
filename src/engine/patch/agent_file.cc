#include "engine/patch/agent_file.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <ctime>

#include "agent/shared/protocol.h"
#include "base/mapping.h"
#include "base/thread.h"
#include "engine/patch/keeper/injected_agent.h"
#include "port/agent_offsets.h"
#include "symbols/elf/elf_file.h"

extern "C" const char sonde_agent_image[];
extern "C" const char sonde_agent_image_end[];

namespace sonde::patch {
namespace {

// Tells a main thread that is stuck in a write from one that waits for a reader who is merely slow.
class OutputWatch {
 public:
  OutputWatch() { ::pthread_getcpuclockid(::pthread_self(), &clock_); }

  bool has_been_stuck_since_last_look() {
    timespec time{};
    ::clock_gettime(clock_, &time);
    const timespec before = std::exchange(cpu_time_, time);
    if (time.tv_sec != before.tv_sec || time.tv_nsec != before.tv_nsec) return false;
    return read_setting("/proc/self/syscall").value_or("").starts_with(fmt::format("{} ", SYS_write));
  }

 private:
  clockid_t clock_{};
  timespec cpu_time_{};
};

}  // namespace

uint32_t AgentFile::size() { return static_cast<uint32_t>(sonde_agent_image_end - sonde_agent_image); }

Result<AgentFile> AgentFile::create() {
  AgentFile made;
  made.file_ = Fd{::memfd_create("sonde-agent", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  if (!made.file_) return os_error(errno, "cannot create the memory file sonde-agent");
  TRY(write_all(made.file_.get(), {sonde_agent_image, size()}, "sonde-agent"));
  // The seal forbids every write except through a mapping that exists already.
  made.mapping_ = map_shared(made.file_.get(), size());
  if (!made.mapping_ || ::fcntl(made.file_.get(), F_ADD_SEALS,
                                F_SEAL_FUTURE_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) != 0)
    return os_error(errno, "cannot seal the memory file sonde-agent");
  Result<Fd> readable = open_file(proc_path(made.file_));
  if (!readable && readable.error().os_code == ENOENT)
    return error("/proc is not mounted, and sonde's hooks are loaded through it");
  const ElfFile elf = TRY(ElfFile::open(TRY(std::move(readable)), "sonde-agent"));
  const Section* section = elf.section(agent::kHeartbeatSection);
  INVARIANT(section != nullptr);
  const size_t word = (section->bytes.data() - elf.contents().data()) / sizeof(uint32_t);
  made.heartbeat_ = static_cast<uint32_t*>(made.mapping_.get()) + word;
  return made;
}

Result<int> AgentFile::thunk_file() {
  if (thunks_) return thunks_.get();
  const AgentImage image = TRY(AgentImage::read(file_));
  const Bytes code = image.elf.bytes_at(image.thunk_template).first(THUNK_TEMPLATE_SIZE);
  // Before Linux 6.7, a file that is sealed against writing cannot be mapped as shared through a descriptor
  // that was opened for writing.
  const Fd sealed = TRY(sealed_memory_file("sonde-thunks", as_text(code)));
  thunks_ = TRY(open_file(proc_path(sealed)));
  return thunks_.get();
}

void AgentFile::start_heartbeat() {
  const std::atomic_ref heartbeat{*heartbeat_};
  heartbeat_thread_ = start_thread([heartbeat, stopped = stop_.get_future().share(),
                                    output = OutputWatch{}]() mutable {
    do {
      if (!output.has_been_stuck_since_last_look()) ++heartbeat;
    } while (stopped.wait_for(std::chrono::milliseconds{agent::kHeartbeatMs}) == std::future_status::timeout);
  });
  if (heartbeat_thread_.joinable()) ++heartbeat;
}

AgentFile::~AgentFile() {
  if (!heartbeat_thread_.joinable()) return;
  stop_.set_value();
  heartbeat_thread_.join();
}

}  // namespace sonde::patch
