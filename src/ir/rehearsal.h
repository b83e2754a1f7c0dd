// Reading pages that a program has yet to touch.
//
// A handler in the kernel cannot wait for a page fault, so it cannot read a string in a file that the program
// has just mapped, or a constant in a child that has just been forked. Its *rehearsal* is a copy that changes
// nothing, and does only as much as it takes to make the same reads. Where the kernel lets a program sleep,
// the rehearsal runs just before the handler and brings the pages in. Elsewhere it can at least tell that one
// is missing, so that the handler can be put off.
#pragma once

#include <optional>

#include "ir/program.h"

namespace sonde::ir {

// It brings the pages in. Nothing if the handler has no read to rehearse.
std::optional<Program> rehearsal_of(const Program& handler);

// The handler, except that `put_off` runs in its place if a page is missing. By jumping to its own end,
// `put_off` can have the handler run after all. Nothing if the handler has no read to rehearse.
std::optional<Program> unless_page_is_missing(const Program& handler, const Program& put_off);

// The handler runs after `prologue`, unless that jumps to its own end. The prologue's variables come first.
Program after_prologue(const Program& prologue, const Program& handler);

}  // namespace sonde::ir
