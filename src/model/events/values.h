// A list of values as a trace prints them and, where an output wants that, by name and type too.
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
      described,  // Only its text says what it is.
      literal,    // Its text is a number, true or false.
      absent,
      signed_number,
      unsigned_number,
      bytes,
    };

    std::string_view name;
    size_t begin = 0;  // In the text.
    size_t end = 0;
    Form form = Form::described;
    int64_t number = 0;
    std::string bytes;
    bool is_cut = false;
    std::string path;  // Of a descriptor.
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

  // Around each value. One that is dropped has the text cut back.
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

  // The open value's, if types are kept and none of its text is written yet. So a part cannot type the whole.
  Typed* whole() { return keeps_types_ && size() == begin_ ? &typed_.back() : nullptr; }
  void type_as(Typed::Form form, int64_t number = 0) {
    if (Typed* value = whole()) std::tie(value->form, value->number) = std::pair{form, number};
  }

  // These only write.
  void put_hex(uint64_t value) { value != 0 ? put_0x(value) : put('0'); }
  // With C's escapes, in plain ASCII. `also` are escaped in octal.
  void put_escaped(std::string_view bytes, std::string_view also = {});

  // These give the value its type as well.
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
    value == 0 ? put("NULL") : put_hex(value);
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
