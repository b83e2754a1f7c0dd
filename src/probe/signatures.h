// What a filter can name at each kind of site.
#pragma once

#include <deque>

#include "kernel/events/event_format.h"
#include "kernel/running_kernel.h"
#include "symbols/code/calling_convention.h"
#include "symbols/dwarf/debug_info.h"
#include "symbols/elf/markers.h"
#include "syscall/table.h"

namespace sonde {

Language language_of(const ObjectCode& code, const CodeUnit& unit);

// Returns the parameters of a program's function as it is entered, at `address`. `debug_info` may be null.
Signature signature_at_entry(const ObjectCode& code, const DebugInfo* debug_info, const CodeUnit& unit,
                             uint64_t address);

// Returns the same with the function's locals too. One that has no value yet has an error for its place.
Signature signature_with_locals(const ObjectCode& code, const DebugInfo* debug_info, const CodeUnit& unit,
                                uint64_t address);

// Returns a signature with only arg1 to arg6. `why` says why there are no names.
Signature untyped_signature(std::string why, Language language = Language::c);

// An argument that is a global variable has a place only if the marker's `object` is given.
Signature signature_of(const Marker& marker, const ElfFile* object = nullptr);

// The signatures that this returns are valid as long as it lives.
class KernelSignatures : TypeSource {
 public:
  explicit KernelSignatures(RunningKernel& kernel) : kernel_(kernel) {}

  Signature of(const KernelSymbol& function);
  Signature of(const Syscall& call);
  Result<Signature> of(const Tracepoint& tracepoint);

 private:
  // Makes a type from tracefs's spelling, such as "const struct iovec *".
  Type type_spelled(std::string_view spelling, uint64_t size, bool is_signed);
  TypeFacts facts_of(uint64_t id) const override { return synthesized_[id]; }
  std::vector<Member> members_of(uint64_t /*id*/) const override { return {}; }

  RunningKernel& kernel_;
  // Pointer and array types, which BTF has only where the kernel's source does.
  std::deque<TypeFacts> synthesized_;
};

}  // namespace sonde
