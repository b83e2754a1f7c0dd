// A system call's argument is only a word. To show it as strace does, a handler must copy the memory behind
// it at the right moment, and sonde must later print that copy. A Kind holds both halves so that they agree:
// a list of Fetches, which are plain data for a handler to follow, and a function that prints. Kinds have
// names and are built from one another, so a call's prototype is just a line of those names.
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
    bytes,     // The same, but no more than the limit on buffers.
    elements,  // The same, cut to the limit on buffers.
    path,
    string,
    strings,       // The strings of a null-terminated array of pointers.
    string_count,  // The length of such an array.
    entry_count,   // The number of directory entries in `count` bytes.
    iovecs,
    message,
    bit_set,      // A set of `count` bits.
    saved_mask,   // The signal mask in the frame that sigreturn restores.
    descriptor,   // The file that the argument itself refers to.
    descriptors,  // The file of the descriptor that each element begins with.
    descriptor_pair,
    descriptor_set,
  };

  How how = bytes;
  uint16_t unit = 1;
  bool at_end = false;
  bool even_on_error = false;
  uint8_t argument = 0;  // The argument's index, or kResult.
  Count count;
  // The fetch is made only if (argument number `chooser` & mask) == choice.
  uint8_t chooser = 0;
  uint32_t mask = 0;
  uint32_t choice = 0;
};

using Print = std::function<void(Printer&, uint64_t)>;

struct Kind {
  Print print;  // If this writes nothing, the argument is left out.
  std::vector<Fetch> fetches;
  uint8_t size = 8;  // The size of the value itself, for a filter.
  bool is_signed = true;
  bool is_number = false;  // The value alone says all that the printed text does.
};

// The name of a flag or, if it has a mask, of one value of a bit field.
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
// These make the kind of an int that is a set of flags, or one of several constants.
Kind flags(Names names);
Kind choice(Names names);

class Kinds {
 public:
  // The registry of all kinds, which is built on first use.
  static Kinds& all();

  void add(std::string_view name, Kind kind) { kinds_.insert_or_assign(std::string{name}, std::move(kind)); }
  bool has(std::string_view name) const { return kinds_.contains(name); }
  // A name that begins with ">" gives the output variant of a kind, which is read when the call ends.
  const Kind& get(std::string_view name);

  struct Member {
    std::string_view name;
    size_t offset;
    size_t size;  // A member that is larger than a word is passed to its kind by address.
    std::string_view kind;
  };
  // The kind of a pointer to a structure. `tail` is printed after the last member.
  Kind structure(size_t size, const std::vector<Member>& members, std::string_view tail = {});
  // The kind of a pointer to an array, whose length is `fixed` or else the parameter's count.
  Kind array(size_t size, std::string_view element, size_t fixed = 0);
  // A kind that is chosen by the value of another argument, as fcntl's last is by its command.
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
            if (!value) return out.values.address(address);
            body(out, *value);
          },
          {{Fetch::bytes, sizeof(T)}}};
}

// `filled` is the number of valid bytes in all the buffers together.
void put_iovecs(Printer& out, uint64_t address, uint64_t count, uint64_t filled);

// Each of these functions may use the kinds that are added by those above it.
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
