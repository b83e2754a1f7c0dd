// Stacks, and names for addresses. An address without a name is given in hexadecimal.
#include "probe/kernel_functions.h"
#include "script/lower/log.h"
#include "script/run/services.h"

namespace sonde::script {
namespace {

const KernelSymbols& symbols_of(Services& services) {
  if (!services.kernel_symbols) {
    Result<std::string> text = read_file("/proc/kallsyms");
    services.kernel_symbols.emplace(text ? text.take() : "", KernelSymbols::Keep::everything);
  }
  return *services.kernel_symbols;
}

// The last symbol of the image, or of a module, does not reach to whatever comes next.
const KernelSymbol* symbol_at(Services& services, uint64_t address) {
  constexpr uint64_t kLargest = 1 << 22;
  const KernelSymbols& symbols = symbols_of(services);
  const KernelSymbol* symbol =
      symbols.has_addresses() && static_cast<int64_t>(address) < 0 ? symbols.containing(address) : nullptr;
  return symbol != nullptr && address - symbol->address < kLargest ? symbol : nullptr;
}

Value list_of(std::span<const uint64_t> addresses) {
  Value list;
  for (const uint64_t address : addresses)
    list.text += fmt::format("{}{:#x}", list.text.empty() ? "" : " ", address);
  return list;
}

}  // namespace

Result<Value> describe_kernel_address(Services& services, Arguments arguments) {
  const auto address = static_cast<uint64_t>(arguments[0].number);
  const auto style = static_cast<SymbolStyle>(arguments[1].number);
  const KernelSymbol* symbol = symbol_at(services, address);
  if (symbol == nullptr && style == SymbolStyle::object)
    return error("module cannot be found for {:#x}", address);
  if (symbol == nullptr || style == SymbolStyle::line) return Value{0, fmt::format("{:#x}", address)};
  const std::string_view module = symbol->module.empty() ? "kernel" : symbol->module;
  if (style != SymbolStyle::data)
    return Value{0, std::string{style == SymbolStyle::name ? symbol->name : module}};
  return Value{0, fmt::format("{}+{:#x}/{:#x} [{}]", symbol->name, address - symbol->address,
                              symbols_of(services).size_of(*symbol).value_or(0), module)};
}

Result<Value> describe_program_address(Services& services, Arguments arguments) {
  const auto address = static_cast<uint64_t>(arguments[0].number);
  const auto style = static_cast<SymbolStyle>(arguments[1].number);
  const CodePlace place = services.code.place_of(services.now, address);
  Binaries& binaries = services.code.binaries();
  const std::string& path = binaries.name(place.binary).path;
  if (style == SymbolStyle::object)
    return place.binary != 0 ? Result<Value>{Value{0, path}}
                             : error("module cannot be found for {:#x}", address);
  const PlaceName name = binaries.symbol_at(place);
  std::string text = name.symbol.empty() || style == SymbolStyle::line
                         ? fmt::format("{:#x}", address)
                         : demangle(name.symbol, Parameters::omit);
  if (style == SymbolStyle::data && !name.symbol.empty()) text += fmt::format("+{:#x}", name.offset);
  if (style == SymbolStyle::data && place.binary != 0) text += fmt::format(" [{}]", path);
  const std::vector<SourceFrame> frames =
      style == SymbolStyle::line ? binaries.source_at(place) : std::vector<SourceFrame>{};
  return Value{
      0, frames.empty() ? text : fmt::format("{}:{}", frames.front().line.file, frames.front().line.line)};
}

Result<Value> kernel_stack(Services& services, Arguments /*arguments*/) {
  const std::string_view bytes = services.now.chunks.find(log::kKernelStackChunk).value_or("");
  std::vector<uint64_t> frames(bytes.size() / 8);
  bytes.copy(reinterpret_cast<char*>(frames.data()), frames.size() * 8);
  const Site& site = *services.now.site;
  const auto function_at = [&](uint64_t address) {
    const KernelSymbol* symbol = symbol_at(services, address);
    return symbol != nullptr ? split_clone_suffix(symbol->name).origin : "";
  };
  while (site.kind != Site::Kind::sample && !frames.empty() &&
         (function_at(frames[0]).empty() || is_tracer_function(function_at(frames[0]))))
    frames.erase(frames.begin());
  if (site.kind == Site::Kind::kernel_function && (frames.empty() || function_at(frames[0]) != site.function))
    frames.insert(frames.begin(), static_cast<uint64_t>(site.number));
  return list_of(frames);
}

Result<Value> program_stack(Services& services, Arguments /*arguments*/) {
  return list_of(services.now.record.empty() ? std::vector<uint64_t>{}
                                             : services.code.stack_in(services.now));
}

}  // namespace sonde::script
