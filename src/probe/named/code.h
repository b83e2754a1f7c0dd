// The kernel or one program, as a place for named probes.
#pragma once

#include "kernel/running_kernel.h"
#include "probe/program_objects.h"
#include "symbols/dwarf/debug_info.h"

namespace sonde::named {

// An instruction at which a probe can be placed.
struct Site {
  std::string function;  // The source function. For an inlined copy, it is not the one that `symbol` names.
  std::string symbol;
  uint64_t offset = 0;
  uint64_t address = 0;  // An address in the program's file, or in the running kernel.
  std::string module;
  std::string place;  // The site as kprobe_events or uprobe_events spells it.
  std::optional<CodePoint> point;
  // The argument registers are still untouched, though the site may be past the first instruction.
  bool in_prologue = false;
  bool has_stored_parameters = false;
  bool implements_ifunc = false;

  bool inlined() const { return point && point->inlined; }
};

class Code {
 public:
  Code() = default;
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;
  virtual ~Code() = default;

  // Returns null for the kernel.
  virtual const ProgramObject* program() const = 0;

  // Returns the first instruction of each function, clone and part that has a matching symbol.
  virtual Result<std::vector<Site>> entries(const std::string& pattern) = 0;
  virtual std::set<std::string> function_names(const std::string& pattern) = 0;
  virtual Error no_function(const std::string& pattern) = 0;
  // Returns the site `offset` bytes into the entry's symbol. Fails if no instruction can begin there.
  virtual Result<Site> at_offset(const Site& entry, uint64_t offset) = 0;

  // An error says how to get the DWARF. For the kernel, call entries() first, since it may choose a module's.
  virtual Result<const DebugInfo*> debug_info() = 0;
  // These convert between sites and DWARF's addresses.
  virtual Result<Site> site_at(uint64_t debug_address) = 0;
  virtual std::optional<uint64_t> debug_address(const Site& site) = 0;

  // Returns a function's parameters at its entry, where the calling convention can help to place them.
  virtual Result<std::vector<Variable>> known_parameters(const Site& site) = 0;
  // Returns the fetch argument by which a probe at the site reads the memory at one of DWARF's addresses.
  virtual Result<std::string> fetch_global(const Site& site, uint64_t debug_address) = 0;
};

struct KernelFiles {
  std::optional<std::string> image;   // A vmlinux with DWARF.
  std::optional<std::string> module;  // The name of a loaded module, or its file with DWARF.
};

Result<std::unique_ptr<Code>> kernel_code(RunningKernel& kernel, const KernelFiles& files);
std::unique_ptr<Code> program_code(ProgramObject object, const FileView& view);

}  // namespace sonde::named
