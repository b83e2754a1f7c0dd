// Decides from its types what a trace records of one function or event. The result is in two matching halves:
// handler code that copies the values into a record, and a RecordSchema with which sonde decodes them.
#pragma once

#include "ir/filter/filter.h"
#include "ir/records/records.h"
#include "model/events/record_schema.h"
#include "symbols/types/strings.h"

namespace sonde::ir {

enum class SiteKind { program_function, kernel_function, syscall, marker, tracepoint };

class CallCapture {
 public:
  // `number` is the schema's index in the run. A system call's own arguments are left to its decoder.
  CallCapture(uint32_t number, SiteKind kind, Signature signature, const RecordOptions& options);

  // Adds a --show or --weight expression. Fails, with a caret, if it does not compile for the signature.
  Result<void> show(const Filter& expression);

  uint32_t number() const { return number_; }
  SiteKind kind() const { return kind_; }
  const RecordSchema& schema() const { return schema_; }

  struct Position {
    Int head;  // Only the flags.
    Int lost;
    Int depth;
    Int context;
  };
  // These build whole records in the event buffer, without sending them. write_call() returns the weight.
  Int write_call(Builder& builder, const Inputs& inputs, const Position& place, Int schema) const;
  void write_end(Builder& builder, const Inputs& inputs, const Position& place, Int time, Int result) const;
  // These add only the chunks. The caller must have raised the buffer's limit by event_bytes().
  void write_argument_chunks(Builder& builder, const Inputs& inputs) const;
  void write_result_chunks(Builder& builder, const Inputs& inputs, Int result) const;
  size_t event_bytes() const { return event_bytes_; }

  // Builds one handler that sends either record, for a hook. Input::word 0 is 0 for the call or 1
  // for its end; the next words are the flags, the lost events, the depth, the result and the context.
  // Input::site is the schema's number, so that functions can share the handler.
  Program as_handler() const;

  // Builds a handler that leaves the call's weight in its first variable. Returns nothing without --weight.
  std::optional<Program> as_weigher() const;

 private:
  // How to copy one value into a record.
  struct Step {
    Field field;
    Place place;
    uint64_t size = 0;  // Of an array that lies at `place`. Zero if the event's record gives the size.
    std::optional<Filter> expression;
    std::optional<Filter> length;  // The length of a buffer that has no terminator.
    Place length_place;            // Where the length of a Style::counted_text is.
  };

  Field add_field(std::string_view path, std::string name, bool is_shown, int depth = 0);
  Field add_counted_text(std::string_view path, std::string name, const StringPlaces& places);
  Result<void> show_as_text(const Filter& expression);
  void add_step(Step step, bool is_of_result);
  uint32_t text_limit() const;
  void describe(Field& field, const Value& value, bool is_shown) const;
  static void write_counted_text(Builder& builder, const Inputs& inputs, const Step& step, Int result);
  void write_step(Builder& builder, const Inputs& inputs, const Step& step, Int result) const;

  Int write_weight(Builder& builder, const Inputs& inputs) const;

  uint32_t number_;
  SiteKind kind_;
  Signature signature_;
  RecordOptions options_;
  std::vector<Variable> variables_;
  RecordSchema schema_;
  std::vector<Step> at_entry_;
  std::vector<Step> at_end_;
  std::optional<Filter> weight_;
  int64_t keys_ = 0;
  size_t event_bytes_ = 256;
};

// Equal for predicates and captures that compile to the same code, so that their functions can share a
// handler.
Result<std::string> fingerprint_of(const CallPredicates& predicates);

}  // namespace sonde::ir
