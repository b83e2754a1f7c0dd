#include "script/kernel/lowering.h"

#include <algorithm>

#include "script/compile/natives.h"
#include "script/compile/passes.h"

namespace sonde::script {
namespace {

using ir::Condition;
using ir::Int;
using ir::Label;
using ir::Part;
using ir::Text;
using Kind = Node::Kind;

// Beside the Capture bits: sonde has something to do.
constexpr int64_t kHasWork = 1 << 8;

Int number_of(const Part& part) { return std::get<Int>(part); }
Text text_of(const Part& part) { return std::get<Text>(part); }

class Lowering {
 public:
  Lowering(ir::Builder& builder, const Program& program, const Tables& tables, uint32_t index,
           const Handler& handler, const Attachment& attachment)
      : builder_(builder),
        program_(program),
        tables_(tables),
        index_(index),
        handler_(handler),
        attachment_(attachment) {}

  void write() {
    const bool has_log = handler_.body.in_sonde;
    if (tables_.has_generations) generation_ = builder_.variable(control(kGeneration));
    bool locks_later = false;
    for_each_node(handler_.body, [&](const Node& node) { locks_later |= node.takes_lock; });
    if (!locks_later) take_lock();
    if (has_log) begin_log();
    const Label done = builder_.label();
    const size_t start = builder_.size();
    part(handler_.body, false);
    builder_.rehearse_reads_since(start);
    builder_.jump(done);
    builder_.place(failed_);
    if (has_log) log_failure(failed_unit_, failed_node_, failed_address_);
    record_failure();
    builder_.place(stopped_);
    builder_.store(builder_.row(tables_.control), kRunning, 0);
    builder_.place(done);
    // The log is sent under the lock, so that sonde finishes handlers in the order in which they held it.
    if (has_log) builder_.when(work_ & kHasWork, [&] { attachment_.send(work_); });
    release_lock();
    if (has_log) builder_.discard_event();
  }

  // It logs nothing and reports no failure, since sonde does all of this again on the copies.
  void write_timer_part(const Handler& timer) {
    std::set<uint32_t> copied;
    bool has_effect = false;
    for (const Node* node : timer.nodes) {
      const bool is_on_copy = node->is_on_global() && program_.globals[node->slot].is_copied;
      if (is_on_copy) copied.insert(node->slot);
      has_effect |= (is_on_copy && node->changes_global()) || node->kind == Kind::exit;
    }
    for (const uint32_t slot : copied) {
      if (program_.globals[slot].is_array()) builder_.erase_rows(tables_.globals[slot].copy);
    }
    take_lock();
    builder_.increase(builder_.row(tables_.control), kTimerPartRuns, 1);
    if (timer.begins_generation)
      builder_.store(builder_.row(tables_.control), kGeneration, control(kGeneration) ^ 1);
    for (const uint32_t slot : copied) copy_for_timer(slot);
    if (has_effect) part(handler_.body, false);
    builder_.place(failed_);
    builder_.place(stopped_);
    release_lock();
  }

 private:
  Int control(Control word) { return builder_.load(builder_.row(tables_.control), word); }
  bool is_timer_part() const { return !handler_.site().runs_in_kernel(); }

  void take_lock() {
    const Locking& locking = handler_.locking;
    if (locking.lock == kNone) return;
    const Label taken = builder_.label();
    const Label past = builder_.label();
    if (locking.is_exclusive_in_thread_zero) {
      builder_.when(attachment_.ids(), Condition::equal, 0, [&] {
        tables_.locks.write_take(builder_, locking.lock, true, held_, refused_);
        builder_.jump(taken);
      });
    }
    if (locking.manner == Locking::Manner::none) {
      builder_.jump(past);
    } else {
      tables_.locks.write_take(builder_, locking.lock, locking.manner == Locking::Manner::exclusive, held_,
                               refused_);
    }
    builder_.place(taken);
    // During the wait, the holder may have ended the script, and a timer may have begun a generation.
    builder_.branch(control(kRunning), Condition::equal, 0, releasing_);
    if (tables_.has_generations && !is_timer_part()) builder_.set(generation_, control(kGeneration));
    builder_.place(past);
  }

  void release_lock() {
    if (handler_.locking.lock == kNone) return;
    builder_.jump(releasing_);
    builder_.place(refused_);
    builder_.increase(builder_.row(tables_.control), kSkipped, 1);
    builder_.place(releasing_);
    tables_.locks.write_release(builder_, handler_.locking.lock, held_);
  }

  void copy_for_timer(uint32_t slot) {
    const Global& global = program_.globals[slot];
    const Storage& storage = tables_.globals[slot];
    if (global.is_array()) return builder_.copy_rows(storage.table, storage.copy);
    builder_.loop(global.words(), [&](Int round) {
      const Int word = round + storage.first_word;
      builder_.store(builder_.row(storage.copy), word, builder_.load(builder_.row(storage.table), word));
    });
  }

  void clear(uint32_t slot) {
    const Global& global = program_.globals[slot];
    const Storage& storage = tables_.globals[slot];
    if (global.is_array()) return builder_.erase_rows(storage.table);
    builder_.loop(global.words(), [&](Int round) {
      builder_.store(builder_.row(storage.table), round + storage.first_word, 0);
    });
  }

  void begin_log() {
    constexpr size_t kRoomWithLoops = 60 << 10;
    size_t room = 64;
    for (const Node* node : handler_.nodes) {
      room += node->is_logged ? 32 + node->longest : 0;
      if (node->kind == Kind::loop && node->in_kernel && node->in_sonde) builder_.limit_event(kRoomWithLoops);
    }
    builder_.limit_event(room);
    builder_.put(attachment_.site << log::kSiteShift | int64_t{index_} << log::kHandlerShift |
                 generation_ << log::kGenerationShift);
    if (!log::has_origin(handler_)) return;
    builder_.put(attachment_.ids());
    builder_.put(builder_.input(ir::Input::time));
  }

  void log_entry(const Node& node, int64_t entry) { builder_.put(int64_t{node.id} << log::kIdShift | entry); }

  void log_value(const Node& node, const Part& value) {
    constexpr uint16_t kLongestWhole = 64;
    if (!node.is_used) return log_entry(node, log::kDone);
    if (!node.is_text()) {
      log_entry(node, log::kNumber);
      return builder_.put(number_of(value));
    }
    const Text text = text_of(value);
    log_entry(node, text.capacity <= kLongestWhole ? log::kWords + text.capacity / 8 : log::kText);
    text.capacity <= kLongestWhole ? builder_.put(text) : builder_.put_short(text);
  }

  void log_failure(Int unit, Int node, Int address) {
    for (const Int word : {unit << log::kIdShift | log::kFailure, node, address}) builder_.put(word);
    ask_for_sonde();
  }

  void ask_for_sonde() { builder_.set(work_, work_ | kHasWork); }

  // Even if the ring is full.
  void record_failure() {
    const ir::Row row = builder_.row(tables_.control);
    builder_.when(builder_.fetch_add(row, kFailures, 1), Condition::equal, 0, [&] {
      builder_.store(row, kFailedHandler, index_);
      builder_.store(row, kFailedNode, failed_node_);
      builder_.store(row, kFailedAddress, failed_address_);
    });
  }

  void fail(const Node& node, Int address = 0) {
    if (node.escape != kNone) {
      if (!node.is_caught && !is_timer_part()) log_failure(unit_, node.id, address);
      return builder_.jump(ends_.at(node.escape));
    }
    builder_.set(failed_unit_, unit_);
    builder_.set(failed_node_, node.id);
    builder_.set(failed_address_, address);
    builder_.jump(failed_);
  }

  // `body` goes to its label to fail.
  template <typename Body>
  auto fallible(const Node& node, Int address, Body body) {
    const Label bad = builder_.label();
    const Label good = builder_.label();
    const auto made = body(bad);
    builder_.jump(good);
    builder_.place(bad);
    fail(node, address);
    builder_.place(good);
    return made;
  }

  Part declare(bool is_text, uint32_t longest) {
    return is_text ? Part{builder_.declare_text(longest)} : Part{builder_.declare()};
  }
  Part nothing(const Node& node) { return node.is_text() ? Part{builder_.text(size_t{0})} : Part{Int{}}; }

  void assign(const Part& to, const Part& from) {
    std::holds_alternative<Text>(to) ? builder_.set(text_of(to), text_of(from))
                                     : builder_.set(number_of(to), number_of(from));
  }

  Part copy_of(const Node& node, const Part& value) {
    Part copy = declare(node.is_text(), node.longest);
    assign(copy, value);
    return copy;
  }

  Part local(uint32_t slot) {
    const auto [known, is_new] = locals_.try_emplace(slot);
    if (is_new)
      known->second = declare(handler_.locals[slot].type == ValueType::text, handler_.locals[slot].longest);
    return known->second;
  }

  // Runs the kernel's share of a node. Its value is meaningful only if `is_needed`.
  Part part(const Node& node, bool is_needed = true) {
    if (node.takes_lock) take_lock();
    const uint32_t outer = std::exchange(unit_, node.is_logged ? node.id : unit_);
    Part value = operation(node, node.in_kernel && (is_needed || (node.is_logged && node.is_used)));
    if (node.is_logged) log_value(node, value);
    unit_ = outer;
    return value;
  }

  // An operand that is a local is copied if a later one sets it.
  std::vector<Part> operands(const Node& node, bool are_needed) {
    std::vector<Part> values;
    for (const Node& operand : node.operands) {
      values.push_back(part(operand, are_needed));
      const Node* last = &operand;
      while (last->kind == Kind::sequence && !last->operands.empty()) last = &last->operands.back();
      if (!are_needed || (last->kind != Kind::local && last->kind != Kind::set_local)) continue;
      const auto sets_it = [&](const Node& later) {
        return std::ranges::count(locals_set_in(later), last->slot) > 0;
      };
      if (std::ranges::any_of(std::span{node.operands}.subspan(values.size()), sets_it))
        values.back() = copy_of(operand, values.back());
    }
    return values;
  }

  Part operation(const Node& node, bool is_needed) {
    switch (node.kind) {
      case Kind::sequence: {
        Part last;
        for (const Node& operand : node.operands)
          last = part(operand, is_needed && &operand == &node.operands.back());
        return last;
      }
      case Kind::choice: return choice(node, is_needed);
      case Kind::block: until(end_of(node), [&] { part(node.operands[0], false); }); return {};
      case Kind::leave: builder_.jump(ends_.at(node.escape)); return {};
      case Kind::loop: loop(node); return {};
      case Kind::foreach:
        for (const Node& operand : node.operands) {
          if (&operand != &node.operands[1]) part(operand, false);
        }
        if (!is_timer_part()) until(end_of_guess(node), [&] { part(node.operands[1], false); });
        return {};
      case Kind::attempt: attempt(node); return {};
      default: break;
    }
    const bool acts = node.in_kernel && (is_needed || node.kind == Kind::set_local || node.changes_global() ||
                                         can_fail(node, program_));
    const std::vector<Part> values = operands(node, acts);
    if (acts) return node.is_on_global() ? on_global(node, values) : compute(node, values);
    if (node.in_kernel) return {};
    const Native* native = node.kind == Kind::native ? &natives()[node.slot] : nullptr;
    if (native != nullptr && native->captures != 0) builder_.set(work_, work_ | native->captures);
    if (node.changes_global() || node.kind == Kind::call || node.kind == Kind::print ||
        node.kind >= Kind::raise || (native != nullptr && native->has_effect))
      ask_for_sonde();
    if (node.kind == Kind::raise) builder_.jump(node.escape != kNone ? ends_.at(node.escape) : stopped_);
    if (node.kind == Kind::exit && node.is_certain)
      builder_.store(builder_.row(tables_.control), kRunning, 0);
    return {};
  }

  template <typename Body>
  void until(uint32_t end, Body body) {
    const Label label = ends_[end] = builder_.label();
    body();
    builder_.place(label);
  }

  // A guess serves only the log.
  void guess(const Node& node) {
    if (!is_timer_part()) until(end_of_guess(node), [&] { part(node, false); });
  }

  void branch_if(const Node& test, bool outcome, Label label) {
    const bool is_bare = !test.is_logged && !test.in_sonde;
    if (is_bare && test.kind == Kind::comparison) {
      const auto [a, b] = sides(test, operands(test, true));
      return builder_.branch(a, outcome ? test.as<Condition>() : opposite(test.as<Condition>()), b, label);
    }
    if (is_bare && test.kind == Kind::choice) {
      const Label second = builder_.label();
      const Label past = builder_.label();
      branch_if(test.operands[0], false, second);
      branch_if(test.operands[1], outcome, label);
      builder_.jump(past);
      builder_.place(second);
      branch_if(test.operands[2], outcome, label);
      return builder_.place(past);
    }
    builder_.branch(number_of(part(test)), outcome ? Condition::not_equal : Condition::equal, 0, label);
  }

  Part choice(const Node& node, bool is_needed) {
    if (!node.operands[0].in_kernel) {
      part(node.operands[0], false);
      guess(node.operands[1]);
      guess(node.operands[2]);
      return {};
    }
    Part result = is_needed ? declare(node.is_text(), node.longest) : Part{};
    const Label second = builder_.label();
    const Label past = builder_.label();
    branch_if(node.operands[0], false, second);
    for (const size_t way : {1, 2}) {
      const Part value = part(node.operands[way], is_needed);
      if (is_needed) assign(result, value);
      if (way == 1) builder_.jump(past);
      builder_.place(way == 1 ? second : past);
    }
    return result;
  }

  // All of a handler's loops draw on one allowance of rounds.
  void loop(const Node& node) {
    if (is_timer_part()) return;
    if (!node.in_kernel) {
      return until(end_of_guess(node), [&] {
        for (const Node& operand : node.operands) part(operand, false);
      });
    }
    const Label done = builder_.label();
    builder_.loop(ir::kMostRounds, [&](Int) {
      const uint32_t outer = std::exchange(unit_, node.in_sonde ? node.id : unit_);
      builder_.set(rounds_, rounds_ + 1);
      builder_.when(rounds_, Condition::above, program_.limits.kernel_rounds, [&] { fail(node); });
      unit_ = outer;
      if (node.in_sonde) log_entry(node, log::kDone);
      branch_if(node.operands[0], false, done);
      part(node.operands[1], false);
      part(node.operands[2], false);
    });
    builder_.place(done);
  }

  void attempt(const Node& node) {
    if (!node.in_kernel) {
      guess(node.operands[0]);
      return guess(node.operands[1]);
    }
    const Label past = builder_.label();
    until(end_of(node), [&] {
      part(node.operands[0], false);
      builder_.jump(past);
    });
    part(node.operands[1], false);
    builder_.place(past);
  }

  std::pair<Int, Int> sides(const Node& comparison, std::span<const Part> values) {
    if (comparison.operands[0].is_text())
      return {builder_.compare(text_of(values[0]), text_of(values[1])), 0};
    return {number_of(values[0]), number_of(values[1])};
  }

  Part site_fact(const Node& node) {
    const auto fact = node.as<SiteFact>();
    if (fact == SiteFact::index) return attachment_.site;
    const std::optional<int64_t> known = attachment_.site.constant();
    const std::span<const Site> all = *handler_.sites;
    std::vector<std::string> texts;
    std::vector<int64_t> numbers;
    for (const Site& site : known ? all.subspan(static_cast<size_t>(*known), 1) : all) {
      if (node.is_text()) texts.emplace_back(script::text_of(site, fact).substr(0, node.longest));
      numbers.push_back(site.number);
    }
    if (node.is_text()) return builder_.pick(texts, attachment_.site);
    return known ? Int{numbers[0]} : builder_.table_word(numbers, attachment_.site);
  }

  Part context(const Node& node) {
    using ir::Input;
    switch (node.as<Context>()) {
      case Context::machine_register: return builder_.input(Input::machine_register, node.number);
      case Context::program_register: return builder_.input(Input::program_register, node.number);
      case Context::word: return builder_.input(Input::word, node.number);
      case Context::result:
        return handler_.site().kind == Site::Kind::syscall ? builder_.input(Input::word, 1)
                                                           : builder_.input(Input::result);
      case Context::load_bias: return attachment_.load_bias();
      case Context::ids: return attachment_.ids();
      case Context::task: return builder_.input(Input::task);
      case Context::user: return builder_.input(Input::user);
      case Context::cpu: return builder_.input(Input::cpu);
      case Context::time: return builder_.input(Input::time);
      case Context::name: return builder_.thread_name();
      case Context::target: return control(kTarget);
      case Context::epoch: return control(kEpoch);
      case Context::pid_level: break;
    }
    return control(kPidLevel);
  }

  // A buffer may end its page without a terminator, and a string may end before a page that is not there.
  Text read_text(const Node& node, Int address, Int most) {
    const Label bad = builder_.label();
    const Label good = builder_.label();
    const Text text = builder_.read_text(address, node.longest, bad);
    if (most.constant() != text.capacity - 1) builder_.set(text, builder_.slice(text, 0, most));
    builder_.jump(good);
    builder_.place(bad);
    if (most.constant() != program_.limits.text_size - 1) {
      const Label worse = builder_.label();
      builder_.set(text, builder_.read_text(address, most, node.longest, worse));
      builder_.jump(good);
      builder_.place(worse);
    }
    fail(node, address);
    builder_.place(good);
    return text;
  }

  Part compute(const Node& node, std::span<const Part> values) {
    const auto number = [&](size_t i) { return number_of(values[i]); };
    switch (node.kind) {
      case Kind::number: return Int{node.number};
      case Kind::text: return builder_.text(std::string_view{node.text}.substr(0, node.longest));
      case Kind::site_fact: return site_fact(node);
      case Kind::context: return context(node);
      case Kind::read:
        return fallible(node, number(0), [&](Label bad) {
          return builder_.read(number(0), static_cast<size_t>(node.number), bad);
        });
      case Kind::read_text: return read_text(node, number(0), number(1));
      case Kind::arithmetic:
        if (can_fail(node, program_)) builder_.when(number(1), Condition::equal, 0, [&] { fail(node); });
        return apply(node.as<ir::Op>(), number(0), number(1));
      case Kind::comparison: {
        const auto [a, b] = sides(node, values);
        return builder_.test(a, node.as<Condition>(), b);
      }
      case Kind::concatenation: {
        const Text joined = text_of(copy_of(node, values[0]));
        builder_.append(joined, text_of(values[1]));
        return joined;
      }
      case Kind::length: return builder_.length(text_of(values[0]));
      case Kind::slice: return builder_.slice(text_of(values[0]), number(1), number(2));
      case Kind::byte: return builder_.byte(text_of(values[0]), number(1));
      case Kind::pick: return builder_.pick(names_in(node.as<NameTable>()), number(0));
      case Kind::set_local: assign(local(node.slot), values[0]); [[fallthrough]];
      case Kind::local: return local(node.slot);
      default: return nothing(node);
    }
  }

  Part on_global(const Node& node, const std::vector<Part>& values) {
    const Global& global = program_.globals[node.slot];
    const ir::Table& table = tables_.globals[node.slot].table;
    const uint32_t word = tables_.globals[node.slot].first_word;
    const bool is_gathered = global.home == Global::Home::gathered;
    std::vector<Part> key{values.begin(), values.begin() + std::ssize(node.keys())};
    if (is_gathered && tables_.has_generations) key.emplace_back(generation_);
    const auto scalar = [&] { return builder_.row(table, is_gathered ? generation_ : 0); };
    if (node.kind == Kind::erase && node.operands.empty() && is_timer_part()) {
      clear(node.slot);
      return {};
    }
    if (node.kind == Kind::erase && global.is_array()) {
      builder_.erase(table, key);
      return {};
    }
    if (node.changes_global()) {
      const bool is_text = global.type == ValueType::text;
      const Part value = node.kind != Kind::erase ? values.back()
                         : is_text                ? Part{builder_.text(size_t{0})}
                                                  : Part{};
      const ir::Row row = !global.is_array() ? scalar() : fallible(node, 0, [&](Label full) {
        return builder_.insert(table, key, full);
      });
      return change(node, row, word, value);
    }
    Part result = declare(node.is_text(), global.longest);
    const Label missing = builder_.label();
    const Label past = builder_.label();
    const ir::Row row = global.is_array() ? builder_.find(table, key, missing) : scalar();
    if (can_fail(node, program_))
      builder_.branch(StatisticsShape::write_extract(builder_, row, word, Extractor::count), Condition::equal,
                      0, missing);
    assign(result, node.kind == Kind::contains ? Part{Int{1}}
                   : node.kind == Kind::extract
                       ? StatisticsShape::write_extract(builder_, row, word, node.as<Extractor>())
                   : node.is_text() ? Part{builder_.load_text(row, word, global.longest)}
                                    : builder_.load(row, word));
    builder_.jump(past);
    builder_.place(missing);
    can_fail(node, program_) ? fail(node) : assign(result, nothing(node));
    builder_.place(past);
    return result;
  }

  Part change(const Node& node, ir::Row row, uint32_t word, const Part& value) {
    const Global& global = program_.globals[node.slot];
    if (node.kind == Kind::add && node.is_used) return builder_.fetch_add(row, word, number_of(value));
    if (node.kind == Kind::add) {
      builder_.increase(row, word, number_of(value));
    } else if (node.kind == Kind::sample) {
      global.statistics.write_add(builder_, row, word, number_of(value));
      return {};
    } else if (global.type == ValueType::text) {
      const Text whole = builder_.declare_text(global.longest);
      builder_.set(whole, text_of(value));
      builder_.store_text(row, word, whole);
      return whole;
    } else {
      builder_.store(row, word, number_of(value));
    }
    return node.is_used ? copy_of(node, value) : value;
  }

  ir::Builder& builder_;
  const Program& program_;
  const Tables& tables_;
  const uint32_t index_;
  const Handler& handler_;
  const Attachment& attachment_;
  std::map<uint32_t, Part> locals_;
  std::map<uint32_t, Label> ends_;
  uint32_t unit_ = 0;  // The innermost logged node, which a failure is logged for.
  Int generation_;
  const Int work_ = builder_.declare();
  const Int rounds_ = builder_.declare();
  const Int failed_unit_ = builder_.declare();
  const Int failed_node_ = builder_.declare();
  const Int failed_address_ = builder_.declare();
  const Int held_ = builder_.declare();
  const Label refused_ = builder_.label();
  const Label releasing_ = builder_.label();
  const Label failed_ = builder_.label();
  const Label stopped_ = builder_.label();
};

}  // namespace

void lower(ir::Builder& builder, const Program& program, const Tables& tables, uint32_t handler,
           const Attachment& attachment) {
  Lowering{builder, program, tables, handler, program.handlers[handler], attachment}.write();
}

ir::Program lower_timer_part(const Program& program, const Tables& tables, uint32_t timer) {
  const Handler& whole = program.handlers[timer];
  ir::Builder builder;
  Lowering{builder, program, tables, timer, program.timer_parts[whole.kernel_part], {}}.write_timer_part(
      whole);
  return builder.finish();
}

}  // namespace sonde::script
