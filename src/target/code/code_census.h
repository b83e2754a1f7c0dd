// Which processes of the whole machine are running code from which files, at one moment.
#pragma once

#include "symbols/elf/elf_file.h"
#include "target/code/file_view.h"
#include "target/code/mapped_code.h"

namespace sonde {

// Whether a process with these mappings has an agent of sonde's that is in use.
bool has_agent(std::span<const CodeMapping> mappings);
bool maps_file(const CodeMapping& mapping, const ElfFile& file);

class CodeCensus {
 public:
  struct Process {
    std::string folder;  // The process's folder under /proc.
    std::vector<CodeMapping> files;
  };

  // Reads the mappings of every process but sonde, which takes a while on a large machine.
  static CodeCensus take();

  std::vector<const Process*> users_of(const ElfFile& file) const;

  // Opens the earlier versions of the file at `path` that processes are still running, as after an upgrade.
  std::vector<ViewedFile> replaced_versions_of(const std::string& path) const;

 private:
  std::vector<Process> processes_;
};

}  // namespace sonde
