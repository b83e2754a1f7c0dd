// Prints a captured system call as strace would.
#pragma once

#include "model/events/event.h"
#include "model/events/record_schema.h"
#include "syscall/kind.h"
#include "syscall/table.h"

namespace sonde::decode {

struct Parameter {
  std::string_view name;
  const Kind* kind = nullptr;
  uint8_t argument = 0;
  Count count;
  bool is_labelled = false;  // The value is printed as "name=value".
};

struct Prototype {
  std::string name;
  std::string probe;
  std::vector<Parameter> parameters;
  Parameter result;
  bool returns = true;
  RecordSchema schema;  // Only the fields' names and types are set.

  // Everything to copy for the call. The fetches at its start come before those at its end.
  std::vector<Fetch> fetches() const;
};

// A number that is not in the table gets a prototype with six hexadecimal arguments.
const Prototype& prototype_of(uint64_t number);

// How far a call's arguments have been printed.
struct Progress {
  size_t next = 0;
  size_t unread = 0;                          // How many arguments lack memory that the kernel could read.
  std::vector<std::string>* paths = nullptr;  // As in Printer.
};

// Prints the arguments from `progress` on, and stops at one that must wait for the end of the call.
void print_arguments(const Prototype& prototype, const Call& call, const PrintOptions& options,
                     Progress& progress, Event& event);
void print_result(const Prototype& prototype, const Call& call, const PrintOptions& options, Event& event);

// Prints the kernel's siginfo_t as "{si_signo=SIGINT, ...}".
void print_signal_info(std::string_view info, Values& values);

// A call's parameters, in the notation that the port's prototypes.cc describes.
std::string_view prototype_text(std::string_view name);

}  // namespace sonde::decode
