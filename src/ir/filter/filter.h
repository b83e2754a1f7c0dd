// Compiles --filter expressions to handler code.
//
// A filter such as `fd == 3 && retval < 0` can be decided only at the call's return, when the arguments are
// gone from their registers. So it is split in two. At the entry, the handler evaluates each largest
// subexpression that mentions neither retval nor duration, saves its value, and marks the predicate as
// *pending*. At the return, the handler evaluates the rest of the filter from the saved values.
#pragma once

#include <algorithm>
#include <map>
#include <memory>

#include "ir/builder.h"
#include "ir/filter/filter_syntax.h"
#include "symbols/types/value.h"

namespace sonde::ir {

// Callbacks that emit code for the values that each engine gets in its own way.
struct Inputs {
  std::function<Int(uint64_t number, Label fault)> machine_register;
  std::function<Int()> ids;  // As Input::ids, in sonde's PID namespace.
  bool has_vector_registers = false;
};

// Returns dummy inputs, for a trial compilation that only looks for errors.
Inputs no_inputs();

// Emits all of a place's loads but the last, and returns that one's address. Without loads, returns the
// value.
Int write_last_address(Builder& builder, const Inputs& inputs, const Place& place, Int result, Label fault);

// Emits code for the value of an expression, which must mention neither retval nor duration.
Result<Int> write_number(Builder& builder, const Inputs& inputs, const Filter& expression,
                         const Signature& signature, Label fault);

// Goes to `failed` unless a recorded event passes. Only the signature's variables have values, and no pointer
// can be followed. A text may have `longest_text` bytes.
Result<void> write_recorded_filter(Builder& builder, const Filter& filter, const Signature& signature,
                                   size_t longest_text, Label failed);

class CallCapture;

// What one probe asks of a call or an event before it is counted or traced.
struct Predicate {
  std::optional<Filter> filter;
  bool on_return = false;
  std::vector<Filter> shows;  // The --show or --weight expressions.
  bool only_beneath = false;  // A trace shows the call only within another traced call.

  bool is_trivial() const { return !filter && !on_return; }
  bool needs_return() const { return on_return || (filter && filter->needs_return()); }
};

// The predicates of all the probes on one function. An outcome is a mask, with a bit for each predicate.
class CallPredicates {
 public:
  static constexpr size_t kMostPredicates = 32;
  static constexpr size_t kMostSaved = 4;
  // This bit is set in an outcome if a predicate failed because a value could not be read.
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
    Int pending;             // The predicates that wait for the return.
    std::vector<Int> saved;  // The values that they will need then.
  };
  Result<AtEntry> write_entry(Builder& builder, const Inputs& inputs) const;

  struct AtReturn {
    Int pending;
    std::vector<Int> saved;  // kMostSaved of them.
    Int result;
    Int has_result;  // Zero if the function left by a tail call.
    Int duration;
  };
  Result<Int> write_return(Builder& builder, const Inputs& inputs, const AtReturn& call) const;

  // Builds one handler for both entry and return, for a hook. Input::word 0 is 0 at an entry. At a
  // return it is 1, and the next words are the pending mask, the result, the duration and the saved values.
  // The outputs are the first variables: the passed mask and, if needs_return(), the pending mask and the
  // values.
  Result<Program> as_handler() const;

 private:
  std::vector<Predicate> predicates_;
  Signature signature_;
  std::shared_ptr<const CallCapture> capture_;
};

}  // namespace sonde::ir
