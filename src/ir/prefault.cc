#include "ir/prefault.h"

#include <algorithm>
#include <utility>

namespace sonde::ir {
namespace {

constexpr int64_t kFirstValidAddress = 4096;

// A placeholder for the target of a jump that is taken when a page is missing.
constexpr uint32_t kMissingPage = UINT32_MAX;

bool has_target(Op op) { return may_go_to_target(op) || op == Op::end_loop; }
uint32_t size_of(const Program& program) { return static_cast<uint32_t>(program.instructions.size()); }

// Finds the variables that may depend on the traced code's values. Other addresses are not prefaulted.
std::vector<bool> values_from_target(const Program& program) {
  std::vector<bool> is_from_target(program.frame.size());
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    for (const Instruction& one : program.instructions) {
      if (!sets_variable(one.op) || is_from_target[one.to]) continue;
      const auto input = static_cast<Input>(one.detail);
      bool is_now = one.op == Op::load || (one.op == Op::input && input <= Input::result);
      for_each_use(one, program, [&](uint32_t variable) { is_now |= is_from_target[variable]; });
      is_from_target[one.to] = is_now;
      has_grown |= is_now;
    }
  }
  return is_from_target;
}

// Removes the instructions that change a table or send an event, as if each had succeeded.
void remove_effects(Program& program) {
  const std::vector<bool> is_from_target = values_from_target(program);
  for (uint32_t at = 0; at < size_of(program); ++at) {
    Instruction& one = program.instructions[at];
    one.needs_prefault &=
        one.a.is_variable ? is_from_target[static_cast<size_t>(one.a.value)] : one.a.value > 0;
    if (one.op == Op::fetch_add) {
      one.op = Op::load;
    } else if (one.op == Op::insert) {
      one.detail = kInsertsNothing;
    } else if (one.op == Op::put_stack ||
               (one.op == Op::input && static_cast<Input>(one.detail) == Input::in_cgroup)) {
      // A sleepable BPF program may use neither helper.
      one = {.op = Op::move, .to = one.to, .a = {1}};
    } else if (!sets_variable(one.op) && !one.needs_prefault && one.op != Op::jump && one.op != Op::branch &&
               one.op != Op::end_loop) {
      one = {.op = Op::jump, .target = at + 1};
    }
  }
}

// Slices backwards: finds the marked reads, what their addresses depend on, and the branches around those.
std::vector<bool> needed_instructions(const Program& program) {
  const std::vector<Instruction>& code = program.instructions;
  std::vector<bool> is_needed(code.size());
  std::vector<bool> is_read(program.frame.size());
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    uint32_t next_needed = UINT32_MAX;
    for (uint32_t at = size_of(program); at-- > 0;) {
      const Instruction& one = code[at];
      // A loop's end is needed if anything in its body is. A jump out of the loop then passes over it.
      const bool ends_needed_loop = one.op == Op::end_loop && is_needed[one.target];
      const bool passes_over_needed =
          may_go_to_target(one.op) && one.op != Op::insert && next_needed < one.target;
      if (!is_needed[at] && (one.needs_prefault || ends_needed_loop || passes_over_needed ||
                             (sets_variable(one.op) && is_read[one.to]))) {
        is_needed[at] = has_grown = true;
        for_each_use(one, program, [&](uint32_t variable) { is_read[variable] = true; });
      }
      if (is_needed[at]) next_needed = at;
    }
  }
  return is_needed;
}

// Appends the code that stands for one marked read. `local` lists the new jumps whose targets are already
// positions in `out`. The other targets are still positions in the handler, which the caller translates.
void add_prefault(const Instruction& read, bool may_sleep, std::vector<Instruction>& out,
                  std::vector<size_t>& local) {
  const auto add_local = [&](Instruction one, uint32_t distance) {
    one.target = static_cast<uint32_t>(out.size()) + distance;
    local.push_back(out.size());
    out.push_back(one);
  };
  if (read.op >= Op::put_word) out.push_back({.op = Op::discard_event});
  if (may_sleep) out.push_back({.op = Op::page_in, .a = read.a});
  add_local(read, 2);
  add_local({.op = Op::jump}, 3);
  if (may_sleep) {
    // The read may have failed because it runs on into the next page.
    out.push_back({.op = Op::page_in, .a = read.a, .b = {1}});
    out.push_back(read);
  } else {
    out.push_back({.op = Op::branch,
                   .detail = static_cast<uint8_t>(Condition::less),
                   .target = read.target,
                   .a = read.a,
                   .b = {kFirstValidAddress}});
    local.push_back(out.size());
    out.push_back({.op = Op::jump, .target = kMissingPage});
  }
}

std::optional<Program> sliced(const Program& handler, bool may_sleep) {
  if (std::ranges::none_of(handler.instructions, &Instruction::needs_prefault)) return std::nullopt;
  Program program = handler;
  remove_effects(program);
  const std::vector<bool> is_needed = needed_instructions(program);
  std::vector<Instruction> out;
  std::vector<uint32_t> places;
  std::vector<size_t> local;
  for (uint32_t at = 0; at < size_of(program); ++at) {
    const Instruction& one = program.instructions[at];
    places.push_back(static_cast<uint32_t>(out.size()));
    if (one.needs_prefault) {
      add_prefault(one, may_sleep, out, local);
    } else if (is_needed[at]) {
      out.push_back(one);
    }
  }
  if (out.empty()) return std::nullopt;
  places.push_back(static_cast<uint32_t>(out.size()));
  for (size_t at = 0; at < out.size(); ++at) {
    if (has_target(out[at].op) && !std::ranges::binary_search(local, at))
      out[at].target = places[out[at].target];
  }
  if (std::ranges::count(out, Op::discard_event, &Instruction::op) == 0) program.event_limit = 0;
  program.instructions = std::move(out);
  program.holds_locks = false;
  return program;
}

// Appends a program without calls, and renumbers its variables, constants and targets.
void append(Program& whole, const Program& part) {
  const uint32_t start = size_of(whole);
  const auto variables = static_cast<uint32_t>(whole.frame.size());
  for (Instruction one : part.instructions) {
    one.to += variables;
    if (has_target(one.op) && one.target != kMissingPage) one.target += start;
    for (Operand* operand : {&one.a, &one.b, &one.c}) operand->value += operand->is_variable ? variables : 0;
    if (one.op == Op::find || one.op == Op::insert || one.op == Op::erase || one.op == Op::emit)
      one.b.value += variables;
    if (one.op == Op::table_word || one.op == Op::text_constant || one.op == Op::text_pick)
      one.a.value += std::ssize(whole.constants);
    whole.instructions.push_back(one);
  }
  whole.frame.insert(whole.frame.end(), part.frame.begin(), part.frame.end());
  whole.constants.insert(whole.constants.end(), part.constants.begin(), part.constants.end());
  whole.event_limit = std::max(whole.event_limit, part.event_limit);
  whole.longest_piece = std::max(whole.longest_piece, part.longest_piece);
  whole.holds_locks |= part.holds_locks;
}

void redirect(Program& program, uint32_t from, uint32_t to) {
  for (Instruction& one : program.instructions) {
    if (may_go_to_target(one.op) && one.target == from) one.target = to;
  }
}

}  // namespace

std::optional<Program> prefault_program_of(const Program& handler) { return sliced(handler, true); }

std::optional<Program> unless_page_is_missing(const Program& handler, const Program& deferral) {
  std::optional<Program> whole = sliced(handler, false);
  if (!whole) return std::nullopt;
  const uint32_t deferral_start = size_of(*whole) + 1;
  const uint32_t deferral_end = deferral_start + size_of(deferral);
  const uint32_t body_start = deferral_end + 1;
  const bool builds_event = whole->event_limit != 0;
  redirect(*whole, kMissingPage, deferral_start);
  whole->instructions.push_back({.op = Op::jump, .target = body_start});
  append(*whole, deferral);
  redirect(*whole, deferral_end, body_start);
  whole->instructions.push_back(
      {.op = Op::jump, .target = body_start + (builds_event ? 1 : 0) + size_of(handler)});
  if (builds_event) whole->instructions.push_back({.op = Op::discard_event});
  append(*whole, handler);
  return whole;
}

Program after_prologue(const Program& prologue, const Program& handler) {
  Program whole = prologue;
  redirect(whole, size_of(whole), size_of(whole) + size_of(handler));
  append(whole, handler);
  return whole;
}

}  // namespace sonde::ir
