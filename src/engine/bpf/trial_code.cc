#include "engine/bpf/trial_code.h"

#include <sys/mman.h>
#include <unistd.h>

namespace sonde::bpf {

Result<TrialCode> TrialCode::create(std::string_view code, const Loaded& handler,
                                    std::span<const ProgramSite> sites, Attachments& attachments) {
  const Fd file = TRY(sealed_memory_file("sonde-trial", code));
  const Refusals refusals = TRY(attachments.to_program(handler, file, sites, {::getpid(), ::getpid()}));
  if (!refusals.empty()) return os_error(refusals.begin()->second, "cannot probe code for a trial");
  void* start = ::mmap(nullptr, code.size(), PROT_READ | PROT_EXEC, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) return os_error(errno, "cannot map code for a trial");
  TrialCode made;
  made.mapping_.reset(static_cast<char*>(start), [size = code.size()](char* at) { ::munmap(at, size); });
  return made;
}

}  // namespace sonde::bpf
