#include "capture/named/named_places.h"

#include <set>

#include "base/text.h"
#include "probe/function_names.h"
#include "probe/kernel_functions.h"
#include "symbols/names.h"

namespace sonde {
namespace {

std::string with_offset(std::string name, uint64_t offset) {
  return offset == 0 ? name : fmt::format("{}+{}", name, offset);
}

}  // namespace

// The kernel lists "PATH:0xOFFSET(0xSEMAPHORE)" or "[MODULE:]SYMBOL+OFFSET".
std::string NamedPlaces::describe(const NamedProbe& probe) {
  const size_t colon = probe.place.rfind(':');
  std::string tail = probe.place.substr(colon + 1);
  if (probe.in_program) {
    const std::string path = probe.place.substr(0, colon);
    const uint64_t offset = parse_number(tail.substr(0, tail.find('(')), 0).value_or(0);
    const auto [object, is_new] = objects_.try_emplace(path);
    if (Result<ElfFile> elf = is_new && !path.starts_with("/proc/self/") ? ElfFile::open(path) : Error{})
      object->second = ObjectCode::read(elf.take());
    const std::optional<uint64_t> address =
        object->second ? object->second->elf().address_of(offset) : std::nullopt;
    const CodeUnit* unit = address ? object->second->unit_at(*address) : nullptr;
    if (!address || unit == nullptr || unit->symbols.empty())
      return fmt::format("{:#x}", address.value_or(offset));
    return with_offset(function_name(unit->symbols.front()), *address - unit->start);
  }
  const size_t plus = tail.find('+');
  const Result<KernelSymbols*> symbols = plus != std::string::npos ? kernel_.symbols() : Error{};
  const std::vector<const KernelSymbol*> anchors =
      symbols ? (*symbols)->named(tail.substr(0, plus)) : std::vector<const KernelSymbol*>{};
  if (anchors.size() != 1) return tail;
  const uint64_t address = anchors.front()->address + parse_number(tail.substr(plus + 1)).value_or(0);
  const KernelSymbol* holder = (*symbols)->containing(address);
  return holder != nullptr ? with_offset(std::string{holder->name}, address - holder->address) : tail;
}

Probe stand_in_for_missing(const Probe& probe, RunningKernel& kernel) {
  if (probe.kind != ProbeKind::tracepoint || probe.scope != "probe" || has_wildcard(probe.name)) return probe;
  const Result<Tracefs*> tracefs = kernel.tracefs();
  if (!tracefs || (*tracefs)->has(event_file({probe.scope, probe.name}, "id"))) return probe;
  const Result<KernelSymbols*> symbols = kernel.symbols();
  if (!symbols || match_kernel_functions(**symbols, probe.name).empty()) return probe;
  return {.kind = ProbeKind::kernel, .text = "kernel:" + probe.name, .name = probe.name};
}

Result<Probe> function_behind(const Probe& probe, RunningKernel& kernel) {
  const Result<Tracefs*> tracefs = probe.kind == ProbeKind::tracepoint ? kernel.tracefs() : Error{};
  const Result<std::vector<NamedProbe>> all = tracefs ? named_probes(**tracefs) : Error{};
  NamedPlaces places{kernel};
  std::set<std::string> spellings;
  for (const NamedProbe& named : all ? *all : std::vector<NamedProbe>{}) {
    if (!glob_matches(probe.scope, named.event.system) || !glob_matches(probe.name, named.event.name))
      continue;
    const std::string place = places.describe(named);
    if (place.find('+') != std::string::npos || place.starts_with("0x"))
      return error("{} is at {}, within a function; `sonde record -g -e {}` takes its stacks",
                   named.event.text(), printable(place), probe.text);
    spellings.insert(fmt::format(
        "{}:{}{}", named.in_program ? "user:" + named.place.substr(0, named.place.rfind(':')) : "kernel",
        place, named.on_return ? "%return" : ""));
  }
  if (spellings.size() > 1)
    return error("{} stands on several functions; name one, such as {}", probe.text,
                 printable(*spellings.begin()));
  return spellings.empty() ? stand_in_for_missing(probe, kernel)
                           : TRY(parse_probes(*spellings.begin())).front();
}

}  // namespace sonde
