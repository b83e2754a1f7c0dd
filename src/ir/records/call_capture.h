// What a trace records of one function or event: worked out from its types, and written as handler code.
#pragma once

#include "ir/filter/filter.h"
#include "ir/records/records.h"
#include "model/events/record_schema.h"

namespace sonde::ir {

enum class SiteKind { program_function, kernel_function, syscall, marker, tracepoint };

class CallCapture {
 public:
  // `number` is its shape's, among a run's. A system call's own arguments are left to its decoder.
  CallCapture(uint32_t number, SiteKind kind, Signature signature, const RecordOptions& options);

  // Fails, with a caret, for an expression that does not fit the signature.
  Result<void> show(const Filter& expression);

  uint32_t number() const { return number_; }
  SiteKind kind() const { return kind_; }
  const RecordSchema& schema() const { return shape_; }

  struct Position {
    Int head;  // Only the flags.
    Int lost;
    Int depth;
    Int context;
  };
  // These draft whole records. The first yields the call's weight.
  Int write_call(Builder& builder, const Inputs& inputs, const Position& place, Int schema) const;
  void write_end(Builder& builder, const Inputs& inputs, const Position& place, Int time, Int result) const;
  // These add only the chunks, and leave the draft's limit alone.
  void write_argument_chunks(Builder& builder, const Inputs& inputs) const;
  void write_result_chunks(Builder& builder, const Inputs& inputs, Int result) const;
  size_t put_bytes() const { return event_bytes_; }

  // Both records as one handler, which sends them. Its input words are 0 for the call or 1 for its end, and
  // then the flags, the lost events, the depth, the result and the context. Its first variable is 1 if the
  // record was sent.
  Program as_handler(const std::function<bool(uint64_t number)>& has_register, Int schema) const;

  // Its first variable is the weight. Nothing if there is none.
  std::optional<Program> as_weigher(const std::function<bool(uint64_t number)>& has_register) const;

 private:
  // One value's chunks.
  struct Step {
    Field field;
    Place place;
    uint64_t size = 0;  // Of a text or a list that lies there. Zero if the record says.
    std::optional<Filter> expression;
    std::optional<Filter> length;  // Of a buffer.
  };

  Field add_field(std::string_view path, std::string name, bool is_shown, int depth = 0);
  void describe(Field& field, const Value& value, bool is_shown) const;
  void write_step(Builder& builder, const Inputs& inputs, const Step& step, Int result) const;

  Int write_weight(Builder& builder, const Inputs& inputs) const;

  uint32_t number_;
  SiteKind kind_;
  Signature signature_;
  RecordOptions options_;
  std::vector<Variable> variables_;
  RecordSchema shape_;
  std::vector<Step> at_entry_;
  std::vector<Step> at_end_;
  std::optional<Filter> weight_;
  int64_t keys_ = 0;
  size_t event_bytes_ = 256;
};

// The same for tests that come to the same code, whichever function they are for.
Result<std::string> fingerprint_of(const CallPredicates& predicates);

}  // namespace sonde::ir
