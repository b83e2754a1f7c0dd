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
  bool is_labelled = false;  // It is printed after its name.
};

struct Prototype {
  std::string name;
  std::string probe;
  std::vector<Parameter> parameters;
  Parameter result;
  bool returns = true;
  RecordSchema schema;  // Only the names and the types.

  // Those at the start come first.
  std::vector<Fetch> fetches() const;
};

// Of any number, known or not.
const Prototype& prototype_of(uint64_t number);

// How far a call's arguments have been printed.
struct Progress {
  size_t next = 0;
  size_t unread = 0;                          // Arguments that lack memory which the kernel could read.
  std::vector<std::string>* paths = nullptr;  // As in Printer.
};

// Goes on with as many as are known.
void print_arguments(const Prototype& prototype, const Call& call, const PrintOptions& options,
                     Progress& progress, Event& event);
void print_result(const Prototype& prototype, const Call& call, const PrintOptions& options, Event& event);

// "{si_signo=SIGINT, ...}", from the kernel's structure.
void print_signal_info(std::string_view info, Values& values);

// For prototype_of(): each call's parameters, in the notation that its file describes.
std::string_view prototype_text(std::string_view name);

}  // namespace sonde::decode
