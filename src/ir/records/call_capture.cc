#include "ir/records/call_capture.h"

#include <algorithm>

#include "base/text.h"
#include "ir/library.h"
#include "symbols/code/calling_convention.h"

namespace sonde::ir {
namespace {

using Style = Field::Style;
using Base = Place::Base;

constexpr uint32_t kLongestCaptured = 4096;
constexpr uint32_t kLongestList = 32;
constexpr size_t kMostMembers = 8;
constexpr int64_t kMostKeys = 256;
constexpr size_t kLongestEvent = 24 << 10;
constexpr const char* kOnlyRetval = "of a call's end, --show takes only retval and its fields";

bool is_char(const Type& type, bool of_any_sign) {
  const TypeFacts facts = type.underlying().facts();
  return facts.kind == TypeKind::integer && facts.size == 1 &&
         (facts.name == "char" || (of_any_sign && facts.name.find("char") != std::string_view::npos));
}

bool is_vector_register(const Place& place) {
  return place.base == Base::in_register && register_name(place.number).empty();
}

bool is_in_memory(Style style) { return style == Style::text || style == Style::list; }

bool is_path_of_result(std::string_view path) {
  return path.substr(0, path.find_first_of("-.[")) == "retval";
}

Int write_word_at(Builder& builder, const Inputs& inputs, const Place& place, Int result, Label fault) {
  const Int last = write_last_address(builder, inputs, place, result, fault);
  return place.loads.empty() ? last : builder.read(last, sizeof(int64_t), fault);
}

Inputs own_inputs(Builder& builder) {
  return {[&](uint64_t number, Label) {
            return builder.input(Input::machine_register, static_cast<int64_t>(number));
          },
          [&] { return builder.input(Input::ids); }, true};
}

}  // namespace

CallCapture::CallCapture(uint32_t number, SiteKind kind, Signature signature, const RecordOptions& options)
    : number_(number),
      kind_(kind),
      signature_(std::move(signature)),
      options_(options),
      variables_(signature_.variables) {
  schema_.is_call = kind != SiteKind::marker && kind != SiteKind::tracepoint;
  schema_.is_syscall = kind == SiteKind::syscall;
  schema_.in_kernel = kind == SiteKind::kernel_function || kind == SiteKind::tracepoint;
  const TypeFacts result = signature_.result.underlying().facts();
  if (schema_.is_call) variables_.push_back({"retval", signature_.result, signature_.result_place});
  if (kind == SiteKind::syscall || !options.values) return;
  const bool is_typed = signature_.why_no_names.empty();
  for (size_t i = 0; i < signature_.variables.size(); ++i) {
    // A parameter may be unnamed, or hidden by another's name, so it is looked up under a temporary alias.
    const std::string name = variables_[i].name.empty() ? fmt::format("_{}", i + 1) : variables_[i].name;
    if (schema_.is_call ? is_typed && !variables_[i].is_parameter : name.starts_with("__")) continue;
    variables_.insert(variables_.begin(), Variable{variables_[i]})->name = "value";
    schema_.arguments.push_back(add_field("value", name, false));
    variables_.erase(variables_.begin());
    if (!is_typed) schema_.arguments.back().style = Style::word;
  }
  if (!schema_.is_call || result.kind == TypeKind::none || !signature_.shows_result) return;
  schema_.result = add_field("retval", "", false);
  if (!is_typed) schema_.result->style = Style::word;
}

Result<void> CallCapture::show(const Filter& expression) {
  const Expression& root = expression.root;
  if (options_.weighs) {
    if (expression.needs_return())
      return located_error(expression.text, root.offset,
                           "of a call's end, --weight takes only retval itself");
    Builder trial;
    TRY(write_number(trial, no_inputs(), expression, signature_, trial.end()));
    weight_ = expression;
    return {};
  }
  if (root.is_cast_to_text()) return show_as_text(expression);
  const bool is_path = root.kind == Expression::Kind::path &&
                       std::ranges::count(variables_, root.variable(), &Variable::name) > 0;
  const std::string name{trimmed(expression.text)};
  if (is_path) {
    TRY(find_value(root.spelling, variables_, expression.text, root.offset));
    Field field = add_field(root.spelling, name, true);
    std::vector<Field>& fields = root.variable() == "retval" ? schema_.after : schema_.arguments;
    fields.push_back(std::move(field));
    return {};
  }
  if (expression.needs_return()) return located_error(expression.text, root.offset, kOnlyRetval);
  Builder trial;
  TRY(write_number(trial, no_inputs(), expression, signature_, trial.end()));
  schema_.arguments.push_back({.name = name, .style = Style::integer, .is_signed = true, .key = ++keys_});
  at_entry_.push_back({schema_.arguments.back(), {}, 0, expression});
  event_bytes_ += 24;
  return {};
}

// Shows the string at the address that a cast to char* is given.
Result<void> CallCapture::show_as_text(const Filter& expression) {
  const Expression& address = expression.root.operands[0];
  Step step{{.name = std::string{trimmed(expression.text)},
             .style = Style::pointer_to_text,
             .limit = text_limit()}};
  const bool is_of_result =
      schema_.is_call && address.kind == Expression::Kind::path && address.variable() == "retval";
  if (is_of_result) {
    const Value value = TRY(find_value(address.spelling, variables_, expression.text, address.offset));
    const TypeFacts facts = value.type.underlying().facts();
    if (facts.size != sizeof(int64_t) || (facts.kind != TypeKind::pointer && facts.kind != TypeKind::integer))
      return located_error(expression.text, address.offset,
                           fmt::format("this is {}, which is no address", declaration(value.type, "")));
    step.place = value.place;
  } else if (expression.needs_return()) {
    return located_error(expression.text, address.offset, kOnlyRetval);
  } else {
    Builder trial;
    TRY(write_number(trial, no_inputs(), expression, signature_, trial.end()));
    step.expression = expression;
  }
  step.field.key = ++keys_;
  step.field.content_key = ++keys_;
  (is_of_result ? schema_.after : schema_.arguments).push_back(step.field);
  add_step(std::move(step), is_of_result);
  return {};
}

// A tracepoint's strings are often paths, so the usual limit on strings does not apply to them.
uint32_t CallCapture::text_limit() const {
  return kind_ == SiteKind::tracepoint ? kLongestCaptured : std::min(options_.text_limit, kLongestCaptured);
}

void CallCapture::describe(Field& field, const Value& value, bool is_shown) const {
  const Type type = value.type.underlying();
  const TypeFacts facts = type.facts();
  const bool is_word = facts.size != 0 && facts.size <= sizeof(int64_t);
  field.bit_offset = value.place.bit_offset;
  field.bits = value.place.bit_size != 0 ? value.place.bit_size : static_cast<uint32_t>(facts.size * 8);
  field.is_signed = facts.is_signed;
  field.limit = text_limit();
  if (facts.kind == TypeKind::integer && is_word) {
    field.style = Style::integer;
    if (facts.name == "char" && !schema_.in_kernel) field.style = Style::character;
    if (facts.name == "_Bool" || facts.name == "bool") field.style = Style::boolean;
  } else if (facts.kind == TypeKind::enumeration && is_word) {
    field.style = Style::enumeration;
    for (const Enumerator& one : type.enumerators())
      field.enumerators.try_emplace(extend(one.value, field.bits, false).constant().value_or(0), one.name);
  } else if (facts.kind == TypeKind::floating && (facts.size == 4 || facts.size == 8)) {
    field.style = Style::floating;
  } else if (facts.kind == TypeKind::pointer || facts.kind == TypeKind::reference) {
    field.bits = 64;
    field.style = facts.kind == TypeKind::pointer && is_char(facts.target, is_shown) ? Style::pointer_to_text
                                                                                     : Style::pointer;
  } else if (facts.kind == TypeKind::array && !value.place.loads.empty()) {
    const TypeFacts element = facts.target.underlying().facts();
    field.style = is_char(facts.target, false) ? Style::text : Style::list;
    field.bits = static_cast<uint32_t>(element.size != 0 && element.size <= 8 ? element.size * 8 : 8);
    field.is_signed = element.is_signed;
    if (field.style == Style::list) field.limit = kLongestList * field.bits / 8;
  } else if (facts.kind == TypeKind::structure || facts.kind == TypeKind::union_type) {
    field.style = Style::structure;
  }
}

Field CallCapture::add_field(std::string_view path, std::string name, bool is_shown, int depth) {
  Field field{std::move(name)};
  const Result<Value> value = find_value(path, variables_);
  if (!value || value->place.base == Base::in_object || keys_ >= kMostKeys) return field;
  if (const std::optional<StringPlaces> string = string_places(*value))
    return add_counted_text(path, std::move(field.name), *string);
  describe(field, *value, is_shown);
  const auto whole = std::ranges::find(variables_, path, &Variable::name);
  std::optional<Filter> length;
  if (whole != variables_.end() && field.style == Style::pointer_to_text) {
    if (whole->is_unfilled) field.style = Style::pointer;
    if (!whole->counted_by.empty() && find_value(whole->counted_by, variables_))
      length = Filter{whole->counted_by, {Expression::Kind::path, whole->counted_by}};
  }
  const Place& place = value->place;
  if (field.style == Style::structure) {
    // DWARF does not say where a returned structure lies, so its members are left out.
    const std::vector<Member> members = depth > 1 || (place.base == Base::result && place.loads.empty())
                                            ? std::vector<Member>{}
                                            : named_fields(value->type);
    for (size_t i = 0; i < members.size() && i < kMostMembers; ++i)
      field.members.push_back(add_field(fmt::format("{}.{}", path, members[i].name),
                                        std::string{members[i].name}, is_shown, depth + 1));
    field.limit = static_cast<uint32_t>(members.size());
    return field;
  }
  if (field.style == Style::unknown) return field;
  if (place.loads.empty() && place.base == Base::result) field.word = 0;
  if (place.loads.empty() && place.base == Base::in_register && schema_.is_call && kind_ != SiteKind::syscall)
    field.word = argument_position(place.number);
  // The count of registers is rounded up, so that most functions can share a handler.
  if (field.word && place.base == Base::in_register)
    schema_.registers = std::max(schema_.registers, *field.word < 2 ? 2 : kArgumentWords);
  if (!field.word && !is_in_memory(field.style)) field.key = ++keys_;
  if (field.style == Style::pointer_to_text || is_in_memory(field.style)) field.content_key = ++keys_;
  if (field.key == 0 && field.content_key == 0) return field;
  add_step({field, place, value->type.underlying().facts().size, {}, std::move(length)},
           is_path_of_result(path));
  return field;
}

Field CallCapture::add_counted_text(std::string_view path, std::string name, const StringPlaces& places) {
  // The optimiser may have made the pointer a constant, which is an address in the file and not in the
  // process.
  if (places.pointer.base == Base::in_object || places.pointer.base == Base::constant)
    return {std::move(name)};
  if (is_vector_register(places.pointer) || is_vector_register(places.length)) return {std::move(name)};
  Field field{
      .name = std::move(name), .style = Style::counted_text, .content_key = ++keys_, .limit = text_limit()};
  add_step({.field = field, .place = places.pointer, .length_place = places.length}, is_path_of_result(path));
  return field;
}

void CallCapture::add_step(Step step, bool is_of_result) {
  const uint32_t content_bytes = step.field.content_key != 0 ? step.field.limit : 0;
  event_bytes_ = std::min(event_bytes_ + 56 + content_bytes, kLongestEvent);
  (is_of_result ? at_end_ : at_entry_).push_back(std::move(step));
}

// An empty string may have any pointer, even a null one, so nothing is read through it.
void CallCapture::write_counted_text(Builder& builder, const Inputs& inputs, const Step& step, Int result) {
  const Label past = builder.label();
  const size_t start = builder.size();
  const Int length = write_word_at(builder, inputs, step.length_place, result, past);
  builder.when(length, Condition::equal, 0, [&] {
    add_chunk(builder, step.field.content_key, {});
    builder.jump(past);
  });
  const Int address = write_word_at(builder, inputs, step.place, result, past);
  // A program's pointer must not lead sonde into the kernel.
  builder.branch(address, Condition::not_below, chunk::kAddressLimit, past);
  add_memory(builder, step.field.content_key, address, length, step.field.limit + 1);
  builder.prefault_reads_since(start);
  builder.place(past);
}

void CallCapture::write_step(Builder& builder, const Inputs& inputs, const Step& step, Int result) const {
  const Field& field = step.field;
  const Place& place = step.place;
  if (field.style == Style::counted_text) return write_counted_text(builder, inputs, step, result);
  if (is_vector_register(place) && !inputs.has_vector_registers) return;
  const Label past = builder.label();
  const size_t start = builder.size();
  Int value = step.expression ? write_number(builder, inputs, *step.expression, signature_, past).take()
                              : write_last_address(builder, inputs, place, result, past);
  if (!place.loads.empty() && !is_in_memory(field.style))
    value = builder.read(value, (field.bit_offset + field.bits + 7) / 8, past);
  if (field.key != 0) add_chunk(builder, field.key, {value});
  // One more element is copied than is shown, so that the decoder can tell that the value was cut.
  const uint64_t most = field.limit + (field.style == Style::list ? field.bits / 8 : 1);
  if (field.style == Style::pointer_to_text) {
    builder.branch(value, Condition::below, chunk::kLowestAddress, past);
    // A program's pointer must not lead sonde into the kernel.
    builder.branch(value, Condition::not_below,
                   schema_.in_kernel ? -chunk::kLowestAddress : chunk::kAddressLimit, past);
    if (step.length) {
      const Int length = write_number(builder, inputs, *step.length, signature_, past).take();
      add_memory(builder, field.content_key, value, length, most);
    } else {
      add_string(builder, field.content_key, value, most);
    }
  } else if (field.style == Style::text) {
    add_string(builder, field.content_key, value, step.size != 0 ? std::min(step.size, most) : most);
  } else if (field.style == Style::list) {
    const Int size =
        place.base == Base::record_extra
            ? builder.read(builder.input(Input::record) + static_cast<int64_t>(place.number + 2), 2, past)
            : static_cast<int64_t>(step.size);
    add_memory(builder, field.content_key, value, size, most);
  }
  builder.prefault_reads_since(start);
  builder.place(past);
}

void CallCapture::write_argument_chunks(Builder& builder, const Inputs& inputs) const {
  for (const Step& step : at_entry_) write_step(builder, inputs, step, 0);
}

void CallCapture::write_result_chunks(Builder& builder, const Inputs& inputs, Int result) const {
  for (const Step& step : at_end_) write_step(builder, inputs, step, result);
}

// A weight that is negative, or cannot be read, counts as zero.
Int CallCapture::write_weight(Builder& builder, const Inputs& inputs) const {
  if (!weight_) return 0;
  const Label past = builder.label();
  const Int weight = builder.variable(0);
  const Int value = write_number(builder, inputs, *weight_, signature_, past).take();
  builder.when(value, Condition::greater, 0, [&] { builder.set(weight, value); });
  builder.place(past);
  return weight;
}

Int CallCapture::write_call(Builder& builder, const Inputs& inputs, const Position& place, Int schema) const {
  builder.limit_event((event_bytes_ + 1023) / 1024 * 1024);
  begin_record(builder, place.head | record::kCall, place.lost, inputs.ids(), builder.input(Input::time));
  builder.put(schema << 32 | place.depth);
  builder.put(place.context);
  for (size_t i = 0; i < schema_.registers; ++i)
    builder.put(builder.input(Input::machine_register, static_cast<int64_t>(argument_register(i))));
  add_thread_name(builder, options_);
  write_argument_chunks(builder, inputs);
  const Int weight = write_weight(builder, inputs);
  if (weight_) add_chunk(builder, record::kWeightChunk, {weight});
  return weight;
}

void CallCapture::write_end(Builder& builder, const Inputs& inputs, const Position& place, Int time,
                            Int result) const {
  builder.limit_event((event_bytes_ + 1023) / 1024 * 1024);
  begin_record(builder, place.head | record::kCallEnd, place.lost, inputs.ids(), time);
  for (const Int word : {place.depth, place.context, result}) builder.put(word);
  if (at_end_.empty()) return;
  builder.when(place.head & (record::kNoResult | record::kRejected), Condition::equal, 0,
               [&] { write_result_chunks(builder, inputs, result); });
}

Program CallCapture::as_handler() const {
  Builder builder;
  const Inputs inputs = own_inputs(builder);
  const Position place{builder.input(Input::word, 1), builder.input(Input::word, 2),
                       builder.input(Input::word, 3), builder.input(Input::word, 5)};
  const Label at_end = builder.label();
  const Label done = builder.label();
  builder.branch(builder.input(Input::word, 0), Condition::not_equal, 0, at_end);
  write_call(builder, inputs, place, builder.input(Input::site));
  builder.jump(done);
  builder.place(at_end);
  write_end(builder, inputs, place, builder.input(Input::time), builder.input(Input::word, 4));
  builder.place(done);
  builder.send(builder.end());
  return builder.finish();
}

std::optional<Program> CallCapture::as_weigher() const {
  if (!weight_) return std::nullopt;
  Builder builder;
  write_weight(builder, own_inputs(builder));
  return builder.finish();
}

Result<std::string> fingerprint_of(const CallPredicates& predicates) {
  std::string text = predicates.is_trivial() ? "" : TRY(predicates.as_handler()).fingerprint();
  if (predicates.capture() != nullptr) text += predicates.capture()->as_handler().fingerprint();
  return text;
}

}  // namespace sonde::ir
