#include "symbols/elf/runtimes.h"

namespace sonde {

bool is_loader(std::string_view file_name) { return file_name.starts_with("ld-linux"); }

bool is_go(const ElfFile& elf) {
  return elf.section(".go.buildinfo") != nullptr || elf.section(".note.go.buildid") != nullptr ||
         elf.section(".gopclntab") != nullptr;
}

bool is_go_runtime(std::string_view symbol) {
  return symbol.starts_with("runtime.") || symbol.starts_with("runtime/") ||
         symbol.starts_with("internal/") || symbol.ends_with(".abi0") ||
         symbol.find('.') == std::string_view::npos;
}

std::string_view unwinding_language(const ObjectCode& code) {
  if (is_go(code.elf())) return "Go";
  const Section* comment = code.elf().section(".comment");
  bool rust = comment != nullptr && as_text(comment->bytes).find("rustc") != std::string_view::npos;
  bool mangled = false;
  for (const Symbol& symbol : code.symbols()) {
    rust |= without_rust_hash(symbol.name) != symbol.name || symbol.name.starts_with("_RNv");
    mangled |= symbol.name.starts_with("_Z");
  }
  for (const Import& import : code.elf().imports())
    mangled |= import.name.starts_with("_Z") || import.name == "__cxa_throw";
  if (rust) return "Rust";
  return mangled ? "C++" : "";
}

std::string_view managed_runtime(const ObjectCode& code) {
  if (is_go(code.elf())) return "Go";
  for (const Symbol& symbol : code.symbols()) {
    const std::string_view name = symbol.name;
    if (name == "caml_frametable" || (name.starts_with("caml") && name.ends_with("frametable")))
      return "OCaml";
    if (name == "stg_returnToSched" || name.ends_with("_con_info")) return "Haskell";
    if (name == "_kDartVmSnapshotInstructions") return "Dart";
    if (name == "__svm_code_section") return "GraalVM";
  }
  return code.elf().section("__managedcode") != nullptr ? ".NET" : "";
}

bool is_managed_function(std::string_view symbol) {
  return symbol.starts_with("Builtins_") || symbol.starts_with("lj_BC_") || symbol.starts_with("lj_vm_") ||
         symbol.starts_with("lj_ff_") || symbol.starts_with("llint_") ||
         symbol.find("embedded_blob") != std::string_view::npos;
}

}  // namespace sonde
