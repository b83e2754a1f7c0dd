#include "script/compile/tree.h"

#include <array>

#include "port/machine.h"
#include "syscall/codes.h"

namespace sonde::script {
namespace {

template <typename Name>
std::vector<std::string> table_of(int count, Name name) {
  std::vector<std::string> names;
  names.reserve(static_cast<size_t>(count) + 1);
  for (int number = 0; number < count; ++number) names.emplace_back(name(number));
  names.emplace_back();
  return names;
}

std::vector<std::string> make_table(NameTable table) {
  constexpr int kErrors = 532;
  switch (table) {
    case NameTable::errors: return table_of(kErrors, error_name);
    case NameTable::signals: return table_of(kMostSignals + 1, signal_name);
    case NameTable::hex_bytes: return table_of(256, [](int byte) { return fmt::format("{:02x}", byte); });
    case NameTable::syscalls: break;
  }
  std::vector<std::string> names(syscalls().back().number + 2);
  for (const Syscall& call : syscalls()) names[call.number] = call.name;
  return names;
}

}  // namespace

std::span<const std::string> names_in(NameTable table) {
  static std::array<std::vector<std::string>, 4> tables;
  std::vector<std::string>& names = tables[static_cast<size_t>(table)];
  if (names.empty()) names = make_table(table);
  return names;
}

std::string_view text_of(const Site& site, SiteFact fact) {
  return *std::array{&site.point, &site.probe, &site.function, &site.name, &site.provider}.at(
      static_cast<size_t>(fact));
}

bool Node::is_vector_register() const {
  return kind == Kind::context && as<Context>() == Context::machine_register &&
         port::is_vector_register(static_cast<uint64_t>(number));
}

std::span<const Node> Node::keys() const {
  const bool has_more = kind == Kind::set_global || kind == Kind::add || kind == Kind::sample ||
                        (kind == Kind::extract && as<Extractor>() == Extractor::bucket);
  return kind == Kind::foreach ? std::span{operands}.subspan(2)
                               : std::span{operands}.first(operands.size() - has_more);
}

std::vector<uint32_t> locals_set_in(const Node& node) {
  std::vector<uint32_t> slots;
  for_each_node(node, [&](const Node& one) {
    if (one.kind == Node::Kind::set_local || one.kind == Node::Kind::try_catch) slots.push_back(one.slot);
    slots.insert(slots.end(), one.locals.begin(), one.locals.end());
  });
  std::erase(slots, kNone);
  return slots;
}

}  // namespace sonde::script
