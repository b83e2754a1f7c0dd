// A list of values, such as a call's arguments. A text trace needs only their text, which is written straight
// into the buffer. Outputs such as JSON also need each value's name and type, so on request a Typed entry is
// kept for each value, which points into that text.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>
#include "base/text_buffer.h"

namespace sonde {

class Values : public TextBuffer {
 public:
  struct Typed {
    enum class Form {
      described,  // Only the text says what the value is.
      literal,    // The text is a number, true or false.
      absent,
      signed_number,
      unsigned_number,
      bytes,
    };

    std::string_view name;
    size_t begin = 0;  // With `end`, the value's place in the text.
    size_t end = 0;
    Form form = Form::described;
    int64_t number = 0;
    std::string bytes;
    bool is_cut = false;
    std::string path;  // The path of the file, if the value is a descriptor.
  };

  void reset(bool keeps_types) {
    cut();
    typed_.clear();
    keeps_types_ = keeps_types;
  }

  const std::vector<Typed>& typed() const { return typed_; }
  std::string_view text_of(const Typed& value) const {
    return text().substr(value.begin, value.end - value.begin);
  }

  // Each value is written between open() and close(). drop() abandons it instead, and cuts the text back.
  void open(std::string_view name) {
    begin_ = size();
    if (keeps_types_) typed_.push_back({name, begin_, begin_});
  }
  void close() {
    if (keeps_types_) typed_.back().end = size();
  }
  void drop(size_t text_size) {
    cut(text_size);
    if (keeps_types_) typed_.pop_back();
  }

  // The open value's entry, if types are kept and none of its text is written yet; otherwise null. The second
  // condition keeps a member of a structure from setting the type of the whole.
  Typed* whole() { return keeps_types_ && size() == begin_ ? &typed_.back() : nullptr; }
  void type_as(Typed::Form form, int64_t number = 0) {
    Typed* value = whole();
    if (value == nullptr) return;
    value->form = form;
    value->number = number;
  }

  // The put_ functions write text, and leave the value's type alone.
  void put_hex(uint64_t value) {
    if (value == 0) return put('0');
    put_0x(value);
  }
  // Writes plain ASCII with C's escapes. The characters in `also` are escaped too, in octal.
  void put_escaped(std::string_view bytes, std::string_view also = {});

  // The following functions write a value and also set its type.
  void signed_number(int64_t value) {
    type_as(Typed::Form::signed_number, value);
    put_digits(value);
  }
  void unsigned_number(uint64_t value) {
    type_as(Typed::Form::unsigned_number, static_cast<int64_t>(value));
    put_digits(value);
  }
  void address(uint64_t value) {
    type_as(value == 0 ? Typed::Form::absent : Typed::Form::described, static_cast<int64_t>(value));
    if (value == 0) return put("NULL");
    put_hex(value);
  }
  void unknown() {
    type_as(Typed::Form::absent);
    put('?');
  }
  enum class Escapes { where_needed, all_hex };
  void quoted(std::string_view bytes, bool is_cut, Escapes escapes = Escapes::where_needed);

 private:
  std::vector<Typed> typed_;
  size_t begin_ = 0;
  bool keeps_types_ = false;
};

}  // namespace sonde
