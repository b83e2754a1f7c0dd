// Filters as handler code.
#pragma once

#include <map>
#include <memory>

#include <algorithm>
#include "ir/builder.h"
#include "ir/filter/filter_syntax.h"
#include "symbols/types/value.h"

namespace sonde::ir {

// How a handler comes by what only its engine knows.
struct Inputs {
  std::function<Int(uint64_t number, Label fault)> machine_register;
  std::function<Int()> ids;  // As Input::ids, in sonde's PID namespace.
  bool has_vector_registers = false;
};

// For trying whether something can be written.
Inputs no_inputs();

// The address that the place's last load is from, if it has loads; otherwise its value.
Int write_last_address(Builder& builder, const Inputs& inputs, const Place& place, Int result, Label fault);

// The value of an expression that does not wait for the return.
Result<Int> write_number(Builder& builder, const Inputs& inputs, const Filter& expression,
                         const Signature& signature, Label fault);

// Goes to `failed` unless a recorded event passes. Only the signature's variables have values, and no pointer
// can be followed. A text may have `longest_text` bytes.
Result<void> write_recorded_filter(Builder& builder, const Filter& filter, const Signature& signature,
                                   size_t longest_text, Label failed);

class CallCapture;

// One reason to count a call or an event.
struct Predicate {
  std::optional<Filter> filter;
  bool on_return = false;
  std::vector<Filter> shows;  // For a trace.
  bool only_beneath = false;  // A trace needs it only within another traced call.

  bool is_trivial() const { return !filter && !on_return; }
  bool needs_return() const { return on_return || (filter && filter->needs_return()); }
};

// The tests of one function. Their outcomes are masks, with a bit for each test.
class CallPredicates {
 public:
  static constexpr size_t kMostPredicates = 32;
  static constexpr size_t kMostSaved = 4;
  // Set in an outcome if a test failed for want of a value that could not be read.
  static constexpr int64_t kUnreadable = int64_t{1} << 32;

  CallPredicates(std::vector<Predicate> predicates, Signature signature,
                 std::shared_ptr<const CallCapture> capture = {})
      : predicates_(std::move(predicates)), signature_(std::move(signature)), capture_(std::move(capture)) {}

  // What a trace records of the calls that pass. Null in any other run.
  const CallCapture* capture() const { return capture_.get(); }

  // Fails, with a caret, for a filter that does not fit the signature. `can_return` is false for an event.
  Result<void> check(bool can_return) const;

  size_t size() const { return predicates_.size(); }
  bool only_beneath() const { return std::ranges::all_of(predicates_, &Predicate::only_beneath); }
  bool needs_return() const;
  bool is_trivial() const;

  struct AtEntry {
    Int passed;
    Int pending;             // Those that await the return.
    std::vector<Int> saved;  // What they will need then.
  };
  Result<AtEntry> write_entry(Builder& builder, const Inputs& inputs) const;

  struct AtReturn {
    Int pending;
    std::vector<Int> saved;  // kMostSaved of them.
    Int result;
    Int has_result;  // Zero where the function left by a jump.
    Int duration;
  };
  Result<Int> write_return(Builder& builder, const Inputs& inputs, const AtReturn& call) const;

  // Both as one handler, which takes its registers and ids as inputs. Its input words are 0 at an entry; or
  // 1, the pending tests, the result, the duration and what was saved. Its first variables are the tests that
  // passed and, if it needs the return, those that are pending and what to save.
  Result<Program> as_handler() const;

 private:
  std::vector<Predicate> predicates_;
  Signature signature_;
  std::shared_ptr<const CallCapture> capture_;
};

}  // namespace sonde::ir
