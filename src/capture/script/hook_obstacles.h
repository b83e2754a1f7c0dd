// What keeps a script's handlers out of hooks, however safe their sites may be.
//
// Hooks lack some of what the kernel gives a handler. And where a script has the kernel's probes too, the two
// engines have tables of their own, and no lock or transaction spans both. So they may share only what needs
// no order between them. Otherwise the kernel runs all the handlers, and the results are the same.
#pragma once

#include "script/compile/tree.h"

namespace sonde {

// `program` has been compiled for hooks. The error says why they cannot serve it.
Result<void> check_fit_for_hooks(const script::Program& program);

}  // namespace sonde
