#include "symbols/object_symbols.h"

#include <absl/container/flat_hash_map.h>
#include <lzma.h>

#include <algorithm>

#include "symbols/elf/runtimes.h"
#include "symbols/unwind/go_table.h"

namespace sonde {
namespace {

std::optional<std::string> expand_xz(Bytes compressed) {
  constexpr size_t kLargest = 128 << 20;
  constexpr size_t kStep = 256 << 10;
  lzma_stream stream = LZMA_STREAM_INIT;
  lzma_ret status = lzma_stream_decoder(&stream, kLargest, 0);
  stream.next_in = compressed.data();
  stream.avail_in = compressed.size();
  std::string expanded;
  while (status == LZMA_OK && expanded.size() < kLargest) {
    expanded.resize(stream.total_out + kStep);
    stream.next_out = reinterpret_cast<uint8_t*>(&expanded[stream.total_out]);
    stream.avail_out = kStep;
    status = lzma_code(&stream, LZMA_FINISH);
  }
  expanded.resize(stream.total_out);
  lzma_end(&stream);
  return status == LZMA_STREAM_END ? std::optional{std::move(expanded)} : std::nullopt;
}

std::optional<ElfFile> embedded_debug_file(const ElfFile& elf) {
  const Section* section = elf.section(".gnu_debugdata");
  const std::optional<std::string> contents = section != nullptr ? expand_xz(section->bytes) : std::nullopt;
  if (!contents) return std::nullopt;
  Result<Fd> file = sealed_memory_file("gnu_debugdata", *contents);
  if (!file) return std::nullopt;
  Result<ElfFile> embedded = ElfFile::open(file.take(), elf.path());
  return embedded ? std::optional{embedded.take()} : std::nullopt;
}

}  // namespace

ObjectSymbols::ObjectSymbols(const ElfFile& elf, const ElfFile* debug) : list_(elf.symbols(SHT_SYMTAB)) {
  if (debug != nullptr && debug->has_symbol_table()) list_ = debug->symbols(SHT_SYMTAB);
  if (list_.empty()) embedded_ = embedded_debug_file(elf);
  if (embedded_) list_ = embedded_->symbols(SHT_SYMTAB);
  if (list_.empty()) add_go_functions(elf);
  names_local_functions_ = !list_.empty();
  const std::vector<Symbol> exported = elf.symbols(SHT_DYNSYM);
  list_.insert(list_.end(), exported.begin(), exported.end());
}

// Go's linker adds ".abi0" to the symbol of a function that takes its arguments on the stack. That is all
// assembly outside the runtime, and one of each pair of a function and its wrapper. The table has only the
// bare names, so that without the suffix a call through a wrapper would count twice.
void ObjectSymbols::add_go_functions(const ElfFile& elf) {
  const std::vector<GoFunction> functions = read_go_functions(elf);
  absl::flat_hash_map<std::string_view, std::vector<const GoFunction*>> by_name;
  for (const GoFunction& function : functions) by_name[function.name].push_back(&function);
  for (const GoFunction& function : functions) {
    const std::vector<const GoFunction*>& namesakes = by_name[function.name];
    bool is_abi0 = function.is_assembly && !is_go_runtime(function.name);
    // The instances of a generic function share a name too.
    if (namesakes.size() == 2 && function.name.find('[') == std::string_view::npos)
      is_abi0 = &function == (namesakes.front()->is_assembly ? namesakes.front() : namesakes.back());
    const std::string_view name =
        is_abi0 ? abi0_names_.emplace_back(std::string{function.name} + ".abi0") : function.name;
    list_.push_back({name, function.start, function.end - function.start, STT_FUNC, STB_GLOBAL, 0});
  }
}

}  // namespace sonde
