// Which of the kernel's functions a name means, and what to say if none.
#pragma once

#include "symbols/kallsyms.h"

namespace sonde {

// A function's clones and parts match its name, and its cold blocks do not.
std::vector<const KernelSymbol*> match_kernel_functions(const KernelSymbols& symbols,
                                                        const std::string& pattern);

// Returns the functions of this kernel that do the work of one that it has renamed or inlined.
std::vector<std::string> kernel_successors(const KernelSymbols& symbols, const std::string& name);

// Whether the function is on the way from a probe to its handler.
bool is_tracer_function(std::string_view name);

std::string no_kernel_function(const KernelSymbols& symbols, const std::string& pattern);

}  // namespace sonde
