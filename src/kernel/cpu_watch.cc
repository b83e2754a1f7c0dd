#include "kernel/cpu_watch.h"

#include <sys/stat.h>

#include "kernel/cpus.h"

namespace sonde {
namespace {

// The inode number of each online CPU's topology folder. The kernel makes that folder anew each time the CPU
// comes up, so a changed number shows that the CPU has been offline.
std::map<int, ino_t> topology_inodes() {
  std::map<int, ino_t> inodes;
  const Result<std::vector<int>> online = online_cpus();
  for (const int cpu : online ? *online : std::vector<int>{}) {
    struct stat folder {};
    ::stat(fmt::format("/sys/devices/system/cpu/cpu{}/topology", cpu).c_str(), &folder);
    inodes[cpu] = folder.st_ino;
  }
  return inodes;
}

}  // namespace

CpuWatch::CpuWatch() : inodes_(topology_inodes()) {}

void CpuWatch::note_arrivals(std::string_view done, std::vector<std::string>& notes) const {
  for (const auto& [cpu, inode] : topology_inodes()) {
    if (!inodes_.contains(cpu))
      notes.push_back(fmt::format("CPU {} came online during the run, and was not {}", cpu, done));
  }
}

void CpuWatch::note_departures(std::string_view done, const std::vector<int>& cpus,
                               std::vector<std::string>& notes) const {
  const std::map<int, ino_t> now = topology_inodes();
  for (const int cpu : cpus) {
    if (!now.empty() && inodes_.contains(cpu) && (!now.contains(cpu) || now.at(cpu) != inodes_.at(cpu)))
      notes.push_back(fmt::format("CPU {} went offline, and was not {} from then on", cpu, done));
  }
}

}  // namespace sonde
