// What native functions work with.
#pragma once

#include <regex.h>

#include <random>

#include "model/events/snapshot.h"
#include "script/run/output.h"
#include "symbols/binaries.h"

namespace sonde::script {

// One run of a handler: its site, and what the kernel sent with it.
struct Invocation {
  const Site* site = nullptr;
  std::span<const int64_t> record;  // The log, which is empty unless the handler is an event's.
  Snapshot chunks;
};

// The code of processes, which the run follows if the script asks about it.
class ProcessCode {
 public:
  // Returns the addresses of the stack in an event's record, the innermost first.
  virtual std::vector<uint64_t> stack_in(const Invocation& event) = 0;
  virtual CodePlace place_of(const Invocation& invocation, uint64_t address) = 0;
  virtual Binaries& binaries() = 0;

 protected:
  ~ProcessCode() = default;
};

class Services {
 public:
  Services(const Limits& chosen, Output& destination, ProcessCode& processes,
           std::function<void(std::string_view)> complain)
      : limits(chosen), output(destination), code(processes), tell(std::move(complain)) {}

  const Limits& limits;
  Output& output;
  ProcessCode& code;
  const std::function<void(std::string_view)> tell;  // Writes a line to standard error.
  // Called in a new child, to undo what sonde has set for itself.
  std::function<void()> prepare_child;

  Invocation now;
  std::string input;
  std::string metrics;
  std::string untokenized;
  std::vector<std::string> groups;  // The groups of the last regular expression that was matched.
  std::map<std::string, std::shared_ptr<regex_t>> patterns;
  std::set<std::string> warnings;
  std::vector<pid_t> children;
  std::optional<KernelSymbols> kernel_symbols;
  std::mt19937_64 random{std::random_device{}()};
};

// The native functions that symbol_natives.cc defines for the table in natives.cc.
using Arguments = std::span<const Value>;
enum class SymbolStyle : int64_t { name, data, object, line };
Result<Value> describe_kernel_address(Services& services, Arguments arguments);
Result<Value> describe_program_address(Services& services, Arguments arguments);
Result<Value> kernel_stack(Services& services, Arguments arguments);
Result<Value> program_stack(Services& services, Arguments arguments);

}  // namespace sonde::script
