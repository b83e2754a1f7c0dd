#include "syscall/kind.h"

#include <algorithm>

#include "base/result.h"

namespace sonde::decode {
namespace {

void put_unknown(Printer& out, const Names& names, uint64_t value) {
  const std::string_view first = names.front().text;
  out.values.put_hex(value);
  out.print(" /* {}??? */", first.substr(0, first.find('_') + 1));
}

Kind filled_in(const Kind& plain) {
  Kind kind{[&plain](Printer& out, uint64_t address) {
              if (address != 0 && !out.call.has_ended) return out.defer();
              if (!out.call.has_succeeded()) return out.values.address(address);
              out.from_end([&] { plain.print(out, address); });
            },
            plain.fetches};
  for (Fetch& fetch : kind.fetches) fetch.at_end = true;
  return kind;
}

void put_member(Printer& out, const Kind& kind, uint64_t address, size_t size) {
  uint64_t word = address;
  if (size <= sizeof word) word = Chunk{0, out.memory(address, size)}.as<uint64_t>();
  kind.print(out, word);
}

}  // namespace

void put_flags(Printer& out, const Names& names, uint64_t value) {
  uint64_t rest = value;
  bool any = false;
  for (const Name& name : names) {
    bool is_there = name.value == 0 ? value == 0 : (rest & name.value) == name.value;
    if (name.mask != 0) is_there = (value & name.mask) == name.value;
    if (!is_there) continue;
    if (std::exchange(any, true)) out.put("|");
    out.put(name.text);
    rest &= ~name.value;
  }
  if (!any && rest == 0) return out.put("0");
  if (!any) return put_unknown(out, names, rest);
  if (rest != 0) out.print("|{:#x}", rest);
}

void put_choice(Printer& out, const Names& names, uint64_t value) {
  const auto found = std::ranges::find(names, static_cast<uint32_t>(value),
                                       [](const Name& name) { return static_cast<uint32_t>(name.value); });
  if (found == names.end()) return put_unknown(out, names, static_cast<uint32_t>(value));
  out.put(found->text);
}

Kind flags(Names names) {
  return {[names = std::move(names)](Printer& out, uint64_t value) {
            put_flags(out, names, static_cast<uint32_t>(value));
          },
          {},
          4,
          false};
}

Kind choice(Names names) {
  return {[names = std::move(names)](Printer& out, uint64_t value) { put_choice(out, names, value); }, {}, 4};
}

Kinds& Kinds::all() {
  static Kinds kinds = [] {
    Kinds made;
    for (const auto add :
         {add_basic_kinds, add_time_kinds, add_signal_kinds, add_file_kinds, add_control_kinds,
          add_polling_kinds, add_process_kinds, add_network_kinds, add_port_kinds})
      add(made);
    return made;
  }();
  return kinds;
}

const Kind& Kinds::get(std::string_view name) {
  if (!has(name) && name.starts_with('>')) add(name, filled_in(get(name.substr(1))));
  if (!has(name)) invariant_failed(std::string{name}.c_str(), __FILE__, __LINE__);
  return kinds_.find(name)->second;
}

Kind Kinds::structure(size_t size, const std::vector<Member>& members, std::string_view tail) {
  std::vector<std::pair<Member, const Kind*>> parts;
  parts.reserve(members.size());
  for (const Member& member : members) parts.emplace_back(member, &get(member.kind));
  return {[=](Printer& out, uint64_t address) {
            if (!out.memory(address, size)) return out.values.address(address);
            for (const auto& [member, kind] : parts) {
              out.put(&member == &parts.front().first ? "{" : ", ");
              out.put(member.name);
              out.put("=");
              put_member(out, *kind, address + member.offset, member.size);
            }
            out.put(tail);
            out.put("}");
          },
          {{Fetch::bytes, static_cast<uint16_t>(size)}}};
}

Kind Kinds::array(size_t size, std::string_view element, size_t fixed) {
  const Kind& kind = get(element);
  // An element that has to be fetched is a structure, which takes its address.
  const bool by_address = !kind.fetches.empty() && kind.fetches.front().how == Fetch::bytes;
  const Fetch fetch = fixed != 0 ? Fetch{Fetch::bytes, static_cast<uint16_t>(size * fixed)}
                                 : Fetch{Fetch::elements, static_cast<uint16_t>(size)};
  return {[=, &kind](Printer& out, uint64_t address) {
            const uint64_t count = fixed != 0 ? fixed : out.count();
            const uint64_t shown = fixed != 0 ? fixed : std::min<uint64_t>(count, out.most_elements());
            if (address == 0 || (shown != 0 && !out.memory(address, shown * size)))
              return out.values.address(address);
            out.list(shown, shown < count, [&](size_t i) {
              put_member(out, kind, address + i * size, by_address ? SIZE_MAX : size);
            });
          },
          {fetch}};
}

Kind Kinds::by_argument(uint8_t chooser, uint32_t mask,
                        const std::vector<std::pair<uint32_t, std::string_view>>& cases,
                        std::string_view otherwise) {
  Kind kind;
  std::map<uint32_t, const Kind*> by_choice;
  for (const auto& [value, name] : cases) {
    by_choice[value] = &get(name);
    for (Fetch fetch : by_choice[value]->fetches) {
      fetch.chooser = chooser;
      fetch.mask = mask;
      fetch.choice = value;
      kind.fetches.push_back(fetch);
    }
  }
  kind.print = [=, &usual = get(otherwise)](Printer& out, uint64_t value) {
    const auto found = by_choice.find(static_cast<uint32_t>(out.call.arguments[chooser]) & mask);
    const Kind& chosen = found != by_choice.end() ? *found->second : usual;
    chosen.print(out, value);
  };
  return kind;
}

}  // namespace sonde::decode
