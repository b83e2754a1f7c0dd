// A kind of argument or result: what a handler must copy for it, and how it is printed.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "syscall/printer.h"

namespace sonde::decode {

// One copy from the caller's memory, or a look at its descriptors.
struct Fetch {
  enum How : uint8_t {
    bytes,     // `count` elements of `unit` bytes.
    elements,  // The same, cut to the limit on buffers.
    path,
    string,
    strings,       // An array of pointers that ends with a null,
    string_count,  // and its length.
    entry_count,   // Of the directory entries in `count` bytes.
    iovecs,
    message,
    bit_set,      // Of `count` bits.
    saved_mask,   // In the frame of the signal that is being returned from.
    descriptor,   // The argument itself.
    descriptors,  // The int that each element begins with.
    descriptor_pair,
    descriptor_set,
  };

  How how = bytes;
  uint16_t unit = 1;
  bool at_end = false;
  bool even_on_error = false;
  uint8_t argument = 0;  // Or kResult.
  Count count;
  // Only if that argument, under the mask, has this value.
  uint8_t chooser = 0;
  uint32_t mask = 0;
  uint32_t choice = 0;
};

using Print = std::function<void(Printer&, uint64_t)>;

struct Kind {
  Print print;  // One that writes nothing leaves its argument out.
  std::vector<Fetch> fetches;
  uint8_t size = 8;  // Of the value itself, for a filter.
  bool is_signed = true;
  bool is_number = false;  // Its value says all that its text does.
};

// A flag; or with a mask, one value of a field of bits.
struct Name {
  uint64_t value;
  std::string_view text;
  uint64_t mask = 0;
};
using Names = std::vector<Name>;

#define NAMED(constant) \
  ::sonde::decode::Name { static_cast<uint64_t>(constant), #constant }
#define NAMED_IN(mask, constant) \
  ::sonde::decode::Name { static_cast<uint64_t>(constant), #constant, static_cast<uint64_t>(mask) }

void put_flags(Printer& out, const Names& names, uint64_t value);
void put_choice(Printer& out, const Names& names, uint64_t value);
// Both of an int.
Kind flags(Names names);
Kind choice(Names names);

class Kinds {
 public:
  // The one set, made when it is first asked for.
  static Kinds& all();

  void add(std::string_view name, Kind kind) { kinds_.insert_or_assign(std::string{name}, std::move(kind)); }
  bool has(std::string_view name) const { return kinds_.contains(name); }
  // With ">" before its name, one that the call fills in.
  const Kind& get(std::string_view name);

  struct Member {
    std::string_view name;
    size_t offset;
    size_t size;  // A larger one than a word is passed to its kind by its address.
    std::string_view kind;
  };
  // A pointer to one. `tail` follows the last member.
  Kind structure(size_t size, const std::vector<Member>& members, std::string_view tail = {});
  // A pointer to as many as the parameter's count says, or to `fixed` of them.
  Kind array(size_t size, std::string_view element, size_t fixed = 0);
  // The kind depends on another argument.
  Kind by_argument(uint8_t chooser, uint32_t mask,
                   const std::vector<std::pair<uint32_t, std::string_view>>& cases,
                   std::string_view otherwise);

 private:
  std::map<std::string, Kind, std::less<>> kinds_;
};

#define MEMBER(type, member, kind) \
  ::sonde::decode::Kinds::Member { #member, offsetof(type, member), sizeof(type::member), kind }

// A pointer to a T, which `body` prints if it could be read.
template <typename T, typename Body>
Kind pointer_to(const Body& body) {
  return {[body](Printer& out, uint64_t address) {
            const std::optional<T> value = out.load<T>(address);
            value ? body(out, *value) : out.values.address(address);
          },
          {{Fetch::bytes, sizeof(T)}}};
}

// `filled` is how many bytes they hold in all.
void put_iovecs(Printer& out, uint64_t address, uint64_t count, uint64_t filled);

// Each of these files may use the kinds of those above it.
void add_basic_kinds(Kinds& kinds);
void add_time_kinds(Kinds& kinds);
void add_signal_kinds(Kinds& kinds);
void add_file_kinds(Kinds& kinds);
void add_control_kinds(Kinds& kinds);
void add_polling_kinds(Kinds& kinds);
void add_process_kinds(Kinds& kinds);
void add_network_kinds(Kinds& kinds);
void add_port_kinds(Kinds& kinds);

}  // namespace sonde::decode
