// Faults in the pages that a handler is about to read.
//
// A handler in the kernel cannot wait for a page fault, so it cannot read a string in a file that the program
// has just mapped, or a constant in a child that has just been forked. Its *prefault program* is a slice of
// it that has no side effects, and keeps only the marked reads and what they depend on. Where the kernel lets
// a BPF program sleep, that slice runs just before the handler and brings the pages in. Elsewhere the slice
// can at least tell that a page is missing, so that the handler can be deferred.
#pragma once

#include <optional>

#include "ir/program.h"

namespace sonde::ir {

// Returns the handler's prefault program, or nothing if it has no read that needs one.
std::optional<Program> prefault_program_of(const Program& handler);

// Returns the handler, changed so that `deferral` runs in its place if a page is missing. If `deferral` jumps
// to its own end, the handler runs after all. Returns nothing if no read needs prefaulting.
std::optional<Program> unless_page_is_missing(const Program& handler, const Program& deferral);

// Joins two programs. A jump to the prologue's end skips the handler. The prologue's variables come first.
Program after_prologue(const Program& prologue, const Program& handler);

}  // namespace sonde::ir
