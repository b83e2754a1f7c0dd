// What native functions work with.
#pragma once

#include <regex.h>

#include <random>

#include "model/events/snapshot.h"
#include "script/run/output.h"
#include "symbols/binaries.h"

namespace sonde::script {

// Why a handler is running.
struct Occasion {
  const Site* site = nullptr;
  std::span<const int64_t> record;  // Empty unless it is an event's.
  Snapshot chunks;
};

// The code of processes, which the run follows if the script asks about it.
class ProcessCode {
 public:
  // The addresses of the stack in an event's record, the innermost first.
  virtual std::vector<uint64_t> stack_in(const Occasion& event) = 0;
  virtual CodePlace place_of(const Occasion& occasion, uint64_t address) = 0;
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
  const std::function<void(std::string_view)> tell;  // A line for standard error.
  // In a new child: undoes what sonde has set for itself.
  std::function<void()> prepare_child;

  Occasion now;
  std::string input;
  std::string metrics;
  std::string untokenized;
  std::vector<std::string> groups;  // Of the last match.
  std::map<std::string, std::shared_ptr<regex_t>> patterns;
  std::set<std::string> warnings;
  std::vector<pid_t> children;
  std::optional<KernelSymbols> kernel_symbols;
  std::mt19937_64 random{std::random_device{}()};
};

// The natives of natives.cc's table that symbol_natives.cc has.
using Arguments = std::span<const Value>;
enum class SymbolStyle : int64_t { name, data, object, line };
Result<Value> describe_kernel_address(Services& services, Arguments arguments);
Result<Value> describe_program_address(Services& services, Arguments arguments);
Result<Value> kernel_stack(Services& services, Arguments arguments);
Result<Value> program_stack(Services& services, Arguments arguments);

}  // namespace sonde::script
