#include "ir/program.h"

#include <fmt/core.h>

#include <map>

namespace sonde::ir {
namespace {

// Copies [first, last) to `out`. A jump to `last` leads to just past the copy.
void expand(const std::vector<Instruction>& code, uint32_t first, uint32_t last,
            std::vector<Instruction>& out) {
  std::map<uint32_t, uint32_t> places;
  std::vector<size_t> jumps;
  for (uint32_t at = first; at < last; ++at) {
    places[at] = static_cast<uint32_t>(out.size());
    const Instruction& instruction = code[at];
    if (instruction.op == Op::call) {
      // Each routine is preceded by a jump to just past its end, which gives its length.
      expand(code, instruction.target, code[instruction.target - 1].target - 1, out);
    } else if (instruction.op == Op::jump && instruction.detail != 0) {
      at = instruction.target - 1;
    } else {
      if (may_go_to_target(instruction.op) || instruction.op == Op::end_loop) jumps.push_back(out.size());
      out.push_back(instruction);
    }
  }
  places[last] = static_cast<uint32_t>(out.size());
  for (const size_t jump : jumps) out[jump].target = places.at(out[jump].target);
}

}  // namespace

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
         op == Op::text_read_all || op == Op::find || op == Op::insert || op == Op::emit ||
         op >= Op::put_bytes;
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
    default: return op < Op::put_word || op == Op::put_kernel_stack;
  }
}

Program without_calls(const Program& program) {
  Program flat = program;
  flat.instructions.clear();
  expand(program.instructions, 0, static_cast<uint32_t>(program.instructions.size()), flat.instructions);
  return flat;
}

}  // namespace sonde::ir
