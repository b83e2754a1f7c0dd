#include "script/run/evaluator.h"

#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstring>

#include "base/clock.h"
#include "script/compile/natives.h"
#include "script/lower/log.h"

namespace sonde::script {
namespace {

using Kind = Node::Kind;

constexpr const char* kDamagedLog = "the target has written over the memory that it shares with sonde";
constexpr std::string_view kTooManyRounds = "MAXACTION exceeded: a handler's loops went round more than";

}  // namespace

Failure failure_of(const Node& node, int64_t address, const Program& program) {
  const char* side = address < 0 ? "kernel" : "user";
  switch (node.kind) {
    case Kind::read:
      return {fmt::format("{} read fault at {:#x}", side, static_cast<uint64_t>(address)), node.at};
    case Kind::read_text:
      return {fmt::format("{} string copy fault at {:#x}", side, static_cast<uint64_t>(address)), node.at};
    case Kind::arithmetic: return {"division by 0", node.at};
    case Kind::loop:
      return {node.in_kernel ? fmt::format("{} {} times; -DMAXACTION=N allows more", kTooManyRounds,
                                           program.limits.kernel_rounds)
                             : fmt::format("{} {} times; -DMAXACTION_INTERRUPTIBLE=N allows more",
                                           kTooManyRounds, program.limits.sonde_rounds),
              node.at};
    case Kind::extract:
    case Kind::histogram: return {"empty aggregate", node.at};
    default: return {node.is_on_global() ? overflow_of(program.globals[node.slot]) : kDamagedLog, node.at};
  }
}

Failure failure_in(const Handler& handler, int64_t node, int64_t address, const Program& program) {
  const auto id = static_cast<size_t>(node);
  if (id >= handler.nodes.size() || handler.nodes[id] == nullptr) return {kDamagedLog, handler.at};
  return failure_of(*handler.nodes[id], address, program);
}

Evaluator::Outcome Evaluator::run(const Handler& handler, uint32_t site, Words record) {
  handler_ = &handler;
  site_ = site;
  log_ = record.empty() ? record : record.subspan(handler.logs_origin ? 3 : 1);
  services_.now = {&(*handler.sites)[site], record};
  for (Words rest = log_; handler.captures != 0 && !rest.empty();) {
    if (next_entry(rest).kind == log::kEnd) services_.now.chunks = Snapshot{std::exchange(rest, {})};
  }
  locals_.resize(std::max(locals_.size(), handler.locals.size()));
  for (Value& local : std::span{locals_}.first(handler.locals.size())) {
    local.number = 0;
    local.text.clear();
  }
  leaving_ = kNone;
  rounds_ = 0;
  run(handler.body);
  services_.output.flush_if_long();
  return std::exchange(outcome_, {});
}

// Takes an entry from the front of the log. A truncated entry counts as the log's end.
Evaluator::Entry Evaluator::next_entry(Words& log) {
  const int64_t kind = log[0] & ((1 << log::kIdShift) - 1);
  size_t size = 0;
  if (kind >= log::kWords) {
    size = static_cast<size_t>(kind - log::kWords);
  } else if (kind == log::kNumber) {
    size = 1;
  } else if (kind == log::kFailure) {
    size = 2;
  } else if (kind == log::kText) {
    size = 1 + (log.size() > 1 ? static_cast<size_t>(log[1] + 7) / 8 : 0);
  }
  const Words rest = std::exchange(log, {}).subspan(1);
  if (size > rest.size()) return {log::kEnd, {}};
  log = rest.subspan(size);
  return {kind, rest.first(size)};
}

// Finds the node's entry in the log, skipping those of branches that the kernel ran only speculatively.
// Returns nothing if the node failed.
std::optional<Evaluator::Entry> Evaluator::logged(const Node& node) {
  if (node.in_sonde && node.kind != Kind::loop) {
    for (const Node& operand : node.operands) run(operand);
  }
  while (leaving_ == kNone) {
    const bool is_wanted = !log_.empty() && log_[0] >> log::kIdShift == node.id;
    const Entry entry = log_.empty() ? Entry{log::kEnd, {}} : next_entry(log_);
    if (entry.kind == log::kEnd) {
      fail({"one event's handler has more to print than the kernel can pass on, which is 60 KB", node.at});
    } else if (is_wanted && entry.kind == log::kFailure) {
      fail(failure_in(*handler_, entry.words[0], entry.words[1], program_));
    } else if (is_wanted) {
      return entry;
    }
  }
  return std::nullopt;
}

void Evaluator::fail(Failure failure) {
  if (leaving_ != kNone) return;
  leaving_ = kFailing;
  outcome_.failure = std::move(failure);
}

void Evaluator::cut(std::string& text, size_t start) const {
  text.resize(std::min(text.size(), start + static_cast<size_t>(program_.limits.text_size) - 1));
}

Value Evaluator::value(const Node& node) {
  Value made;
  if (node.is_text()) {
    put(node, made.text);
  } else {
    made.number = number(node);
  }
  return made;
}

int64_t Evaluator::number(const Node& node) {
  if (leaving_ != kNone) return 0;
  if (node.is_logged) {
    const std::optional<Entry> entry = logged(node);
    return entry && entry->kind == log::kNumber ? entry->words[0] : 0;
  }
  if (!node.in_sonde) return 0;
  const std::vector<Node>& operands = node.operands;
  switch (node.kind) {
    case Kind::number: return node.number;
    case Kind::site_fact: return node.as<SiteFact>() == SiteFact::index ? site_ : services_.now.site->number;
    case Kind::context: return context(node).number;
    case Kind::read:
    case Kind::read_text: return ask_kernel(node).number;
    case Kind::arithmetic: {
      const int64_t a = number(operands[0]);
      const int64_t b = number(operands[1]);
      const auto op = node.as<ir::Op>();
      if (b == 0 && (op == ir::Op::divide || op == ir::Op::remainder)) fail(failure_of(node, 0, program_));
      return compute(op, a, b);
    }
    case Kind::comparison: {
      const Value a = value(operands[0]);
      const Value b = value(operands[1]);
      return operands[0].is_text() ? holds(node.as<ir::Condition>(), a.text.compare(b.text), 0)
                                   : holds(node.as<ir::Condition>(), a.number, b.number);
    }
    case Kind::length: return std::ssize(value(operands[0]).text);
    case Kind::byte: {
      const std::string text = value(operands[0]).text;
      return static_cast<uint8_t>(text[std::min(static_cast<size_t>(number(operands[1])), text.size())]);
    }
    case Kind::local: return locals_[node.slot].number;
    case Kind::set_local: {
      Value made = value(operands[0]);
      if (leaving_ == kNone) locals_[node.slot] = std::move(made);
      return locals_[node.slot].number;
    }
    case Kind::print: format(node, services_.output.text()); return 0;
    case Kind::call: return call(node).number;
    case Kind::native: return native(node).number;
    default: return node.is_on_global() ? on_global(node).number : control(node);
  }
}

int64_t Evaluator::control(const Node& node) {
  const std::vector<Node>& operands = node.operands;
  switch (node.kind) {
    case Kind::sequence: {
      int64_t last = 0;
      for (const Node& operand : operands) last = number(operand);
      return last;
    }
    case Kind::choice: return number(operands[number(operands[0]) != 0 ? 1 : 2]);
    case Kind::block:
      number(operands[0]);
      if (leaving_ == node.slot) leaving_ = kNone;
      break;
    case Kind::leave: leaving_ = node.slot; break;
    case Kind::loop: loop(node); break;
    case Kind::try_catch: try_catch(node); break;
    case Kind::raise: fail({value(operands[0]).text}); break;
    case Kind::exit:
      if (outcome_.exit == Exit::none)
        outcome_.exit =
            handler_->site().runs_in_kernel() && !node.is_certain ? Exit::by_sonde : Exit::by_kernel;
      break;
    default:
      // The node is a string whose value is unused, but its operands may have effects.
      for (const Node& operand : operands) run(operand);
  }
  return 0;
}

void Evaluator::put(const Node& node, std::string& out) {
  if (leaving_ != kNone) return;
  if (node.is_logged) {
    const std::optional<Entry> entry = logged(node);
    if (!entry) return;
    const Words words = entry->words.subspan(entry->kind == log::kText ? 1 : 0);
    const auto* text = reinterpret_cast<const char*>(words.data());
    out.append(text, ::strnlen(text, words.size_bytes()));
    return;
  }
  const std::vector<Node>& operands = node.operands;
  const size_t start = out.size();
  switch (node.kind) {
    case Kind::text: out += node.text; break;
    case Kind::site_fact: out += text_of(*services_.now.site, node.as<SiteFact>()); break;
    case Kind::context: out += context(node).text; break;
    case Kind::read_text: out += ask_kernel(node).text; break;
    case Kind::concatenation:
      for (const Node& operand : operands) put(operand, out);
      return cut(out, start);
    case Kind::slice: {
      const std::string text = value(operands[0]).text;
      const size_t first = std::min(static_cast<size_t>(number(operands[1])), text.size());
      out.append(text, first, static_cast<size_t>(number(operands[2])));
      break;
    }
    case Kind::pick: {
      const std::span<const std::string> names = names_in(node.as<NameTable>());
      out += names[std::min(static_cast<size_t>(number(operands[0])), names.size() - 1)];
      break;
    }
    case Kind::set_local: number(node); [[fallthrough]];
    case Kind::local: out += locals_[node.slot].text; break;
    case Kind::sequence:
      for (const Node& operand : std::span{operands}.first(operands.size() - 1)) number(operand);
      return put(operands.back(), out);
    case Kind::choice: return put(operands[number(operands[0]) != 0 ? 1 : 2], out);
    case Kind::format: {
      TextBuffer text;
      format(node, text);
      out += text.text().substr(0, text.text().find('\0'));
      return cut(out, start);
    }
    case Kind::call: out += call(node).text; break;
    case Kind::native: out += native(node).text; break;
    default:
      if (node.is_on_global()) out += on_global(node).text;
  }
}

bool Evaluator::count_round(const Node& loop) {
  if (++rounds_ > program_.limits.sonde_rounds) fail(failure_of(loop, 0, program_));
  services_.output.flush_if_long();
  return leaving_ == kNone;
}

// If the kernel could not follow the loop, it has logged one iteration, which serves for all.
void Evaluator::loop(const Node& node) {
  const Words start = log_;
  while (node.in_kernel ? logged(node).has_value() : count_round(node)) {
    if (!node.in_kernel) log_ = start;
    if (number(node.operands[0]) == 0) return;
    number(node.operands[1]);
    number(node.operands[2]);
  }
}

void Evaluator::try_catch(const Node& node) {
  number(node.operands[0]);
  // Running out of iterations cannot be caught, or a loop around the `try` would go on for ever.
  if (leaving_ != kFailing || rounds_ > program_.limits.sonde_rounds) return;
  leaving_ = kNone;
  Failure failure = std::exchange(outcome_.failure, std::nullopt).value_or(Failure{});
  if (node.slot != kNone) locals_[node.slot].text = std::move(failure.message);
  number(node.operands[1]);
}

Value Evaluator::call(const Node& node) {
  const Routine& routine = handler_->routines[node.slot];
  std::vector<Value> frame;
  for (const Node& operand : node.operands) frame.push_back(value(operand));
  frame.resize(routine.end_local - routine.first_local);
  if (++depth_ >= program_.limits.nesting)
    fail({fmt::format("MAXNESTING exceeded: functions called each other {} deep; -DMAXNESTING=N allows more",
                      depth_),
          node.at});
  if (++rounds_ > program_.limits.sonde_rounds)
    fail({"MAXACTION exceeded: a handler made too many calls; -DMAXACTION_INTERRUPTIBLE=N allows more",
          node.at});
  std::swap_ranges(frame.begin(), frame.end(), locals_.begin() + routine.first_local);
  Value result = value(routine.body);
  std::swap_ranges(frame.begin(), frame.end(), locals_.begin() + routine.first_local);
  --depth_;
  return result;
}

Value Evaluator::native(const Node& node) {
  std::vector<Value> given;
  given.reserve(node.operands.size());
  for (const Node& operand : node.operands) given.push_back(value(operand));
  Result<Value> result = leaving_ == kNone ? natives()[node.slot].run(services_, given) : Value{};
  if (!result) fail({result.error().message, node.at});
  return result ? result.take() : Value{};
}

Value Evaluator::ask_kernel(const Node& node) {
  const int64_t address = node.kind != Kind::context ? number(node.operands[0]) : 0;
  const int64_t most = node.kind == Kind::read_text ? number(node.operands[1]) : 0;
  const auto made = reader_.get(
      [&] { return KernelReader::create(kernel_, static_cast<size_t>(program_.limits.text_size - 1)); });
  if (!made) fail({made.error().message, node.at});
  if (leaving_ != kNone) return {};
  const KernelReader& reader = **made;
  if (node.kind == Kind::context) return {reader.task()};
  if (node.kind == Kind::read) {
    if (const std::optional<int64_t> read = reader.number(address, static_cast<size_t>(node.number)))
      return {*read};
  } else if (const std::optional<std::string> read = reader.text(address)) {
    return {0, read->substr(0, static_cast<size_t>(most))};
  }
  fail(failure_of(node, address, program_));
  return {};
}

// Outside an event, the task is sonde.
Value Evaluator::context(const Node& node) {
  switch (node.as<Context>()) {
    case Context::ids: return {int64_t{::getpid()} << 32 | ::gettid()};
    case Context::task: return ask_kernel(node);
    case Context::user: return {::getuid()};
    case Context::cpu: return {::sched_getcpu()};
    case Context::time: return {KernelClock::now_ns()};
    case Context::name: {
      std::array<char, ir::kNameCapacity> name{};
      ::prctl(PR_GET_NAME, name.data());
      return {0, name.data()};
    }
    case Context::target: return {constants_.target};
    case Context::epoch: return {program_.epoch};
    case Context::pid_level: return {constants_.pid_level};
    default: return {};
  }
}

// An argument may print or fail, so all are evaluated before anything is put out.
void Evaluator::format(const Node& node, TextBuffer& out) {
  const size_t first = arguments_.size();
  for (const Node& operand : node.operands) arguments_.push_back(value(operand));
  size_t next = first;
  for (const Conversion& how : *node.format) {
    if (leaving_ != kNone) break;
    out.put(how.before);
    if (how.letter == 0) continue;
    const int64_t width = how.width == Conversion::kFromArgument ? arguments_[next++].number : how.width;
    const int64_t precision =
        how.precision == Conversion::kFromArgument ? arguments_[next++].number : how.precision;
    const Node& operand = node.operands[next - first];
    const Value& argument = arguments_[next++];
    const size_t start = out.size();
    if (operand.is_text()) {
      put_text(out, how, width, precision, argument.text);
    } else {
      put_number(out, how, width, precision, argument.number);
    }
    if (node.kind == Kind::print && !operand.is_constant()) services_.output.guard(start);
  }
  arguments_.resize(first);
}

}  // namespace sonde::script
