// Recognises the loader, and code whose runtime does not use the stack as C does.
#pragma once

#include <string_view>

#include "symbols/code/object_code.h"

namespace sonde {

// Whether a file name or soname is that of glibc's loader.
bool is_loader(std::string_view file_name);

bool is_go(const ElfFile& elf);
// Whether a Go program's function belongs to the runtime, or is assembly.
bool is_go_runtime(std::string_view symbol);

// Returns "C++", "Rust" or "Go" if the object has code that walks its own stack, and so breaks where a return
// address has been replaced. Otherwise it returns nothing.
std::string_view unwinding_language(const ObjectCode& code);

// Returns the language if the object's runtime finds its frames by return address or runs on stacks of its
// own, and nothing for an ordinary object.
std::string_view managed_runtime(const ObjectCode& code);

// Whether the function is such a runtime's code within an ordinary object, as a V8 built-in is.
bool is_managed_function(std::string_view symbol);

}  // namespace sonde
