#include "ir/program.h"

#include <fmt/core.h>

namespace sonde::ir {

uint32_t Table::key_words() const {
  uint32_t total = 0;
  for (const uint16_t bytes : key) total += bytes == 0 ? 1 : bytes / 8;
  return total;
}

std::string Program::fingerprint() const {
  std::string text = fmt::format("{}\n", event_limit);
  for (const Instruction& one : instructions) {
    text +=
        fmt::format("{} {} {} {} {}", static_cast<int>(one.op), one.detail, one.capacity, one.to, one.target);
    for (const Operand& operand : {one.a, one.b, one.c})
      text += fmt::format(" {}{}", operand.is_variable ? "%" : "", operand.value);
    text += '\n';
  }
  return text.append(reinterpret_cast<const char*>(constants.data()), constants.size() * sizeof(int64_t));
}

bool may_go_to_target(Op op) {
  return op == Op::jump || op == Op::branch || op == Op::loop || op == Op::read || op == Op::text_read ||
         op == Op::text_read_all || op == Op::find || op == Op::insert || op == Op::find_hashed ||
         op == Op::emit || op >= Op::put_bytes;
}

bool may_fall_through(Op op) { return op != Op::jump; }

void for_each_use(const Instruction& instruction, const Program& program,
                  const std::function<void(uint32_t)>& visit) {
  const Op op = instruction.op;
  if (op == Op::find || op == Op::insert || op == Op::erase || op == Op::emit) {
    for (int64_t word = instruction.b.value; word < instruction.b.value + instruction.c.value; ++word) {
      if (program.frame[static_cast<size_t>(word)].kind != Kind::rest_of_text)
        visit(static_cast<uint32_t>(word));
    }
  }
  if (op == Op::text_append) visit(instruction.to);
  for (const Operand& operand : {instruction.a, instruction.b, instruction.c}) {
    if (operand.is_variable) visit(static_cast<uint32_t>(operand.value));
  }
}

bool sets_variable(Op op) {
  switch (op) {
    case Op::jump:
    case Op::branch:
    case Op::end_loop:
    case Op::page_in:
    case Op::erase:
    case Op::copy_rows:
    case Op::erase_rows:
    case Op::store:
    case Op::increase:
    case Op::raise:
    case Op::store_text:
    case Op::emit: return false;
    default: return op < Op::put_word || op == Op::put_stack;
  }
}

}  // namespace sonde::ir
