// The class behind lowering.h, which lowers one handler. Its comments say which file defines each group of
// members.
#pragma once

#include "script/lower/log.h"
#include "script/lower/lowering.h"

namespace sonde::script {

class Lowerer {
 public:
  Lowerer(ir::Builder& builder, const Program& program, const SharedState& state, uint32_t index,
          const Handler& handler, const EventHooks& hooks)
      : builder_(builder),
        program_(program),
        state_(state),
        index_(index),
        handler_(handler),
        hooks_(hooks) {}

  void write();
  // A timer's kernel part logs nothing and reports no failure, since sonde does all of it again on the
  // copies.
  void write_timer_part(const Handler& timer);

 private:
  using Condition = ir::Condition;
  using Int = ir::Int;
  using Kind = Node::Kind;
  using Label = ir::Label;
  using Part = ir::Part;
  using Text = ir::Text;

  // This bit, beside the Capture bits, says that sonde has something to do, and so needs the log.
  static constexpr int64_t kHasWork = 1 << 8;

  static Int number_of(const Part& part) { return std::get<Int>(part); }
  static Text text_of(const Part& part) { return std::get<Text>(part); }

  Int control(Control word) { return builder_.load(builder_.row(state_.control_table), word); }
  bool is_timer_part() const { return !handler_.site().runs_in_kernel(); }

  // lowering.cc
  void take_lock();
  void release_lock();
  void copy_for_timer(uint32_t slot);
  void clear(uint32_t slot);
  void begin_log();
  void log_entry(const Node& node, int64_t entry) { builder_.put(int64_t{node.id} << log::kIdShift | entry); }

  void log_value(const Node& node, const Part& value);
  void log_failure(Int logged_node, Int node, Int address);
  void ask_for_sonde() { builder_.set(work_, work_ | kHasWork); }

  // The first failure also goes in the control table, so that it is reported even if the ring is full.
  void record_failure();
  void fail(const Node& node, Int address = 0);
  // `body` is given a label, to which it jumps to make the node fail.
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

  Part declare(bool is_text, uint32_t longest);
  Part nothing(const Node& node) { return node.is_text() ? Part{builder_.text(size_t{0})} : Part{Int{}}; }

  void assign(const Part& to, const Part& from);
  Part copy_of(const Node& node, const Part& value);
  Part local(uint32_t slot);

  // control_flow.cc
  // Lowers the kernel's share of a node. The result is meaningful only if `is_needed`.
  Part lower_node(const Node& node, bool is_needed = true);
  // Lowers a node's operands. One that is a local is copied if a later one sets that local.
  std::vector<Part> operands(const Node& node, bool are_needed);
  Part operation(const Node& node, bool is_needed);
  // Lowers `body`, within which a node whose `escape` is `end` jumps to just after it.
  void until(uint32_t end, const std::function<void()>& body);
  // Runs code that sonde may or may not run, only to log what it would need. A timer's part has no log.
  void speculate(const Node& node);
  // Jumps to `label` if the test's truth is `outcome`.
  void branch_if(const Node& test, bool outcome, Label label);
  Part choice(const Node& node, bool is_needed);
  // All of a handler's loops count towards one limit on iterations.
  void loop(const Node& node);
  void try_catch(const Node& node);

  // values.cc
  std::pair<Int, Int> sides(const Node& comparison, std::span<const Part> values);
  Part site_fact(const Node& node);
  Part context(const Node& node);
  // Reading up to a terminator fails for a buffer that ends its page without one, and reading a fixed size
  // fails for a short string just before an unmapped page. So this tries the first, and then the second.
  Text read_text(const Node& node, Int address, Int most);
  Part compute(const Node& node, std::span<const Part> values);
  // In hooks, a row whose key has only texts that the site fixes is found by a hash that is worked out here.
  bool finds_by_hash(const Node& node) const;
  ir::Row look_up(const Node& node, std::span<const Part> values, bool inserts, Label failure);
  Part on_kept_value(const Node& node, uint32_t number, const std::vector<Part>& values);
  Part on_global(const Node& node, const std::vector<Part>& values);
  Part change(const Node& node, ir::Row row, uint32_t word, const Part& value);

  ir::Builder& builder_;
  const Program& program_;
  const SharedState& state_;
  const uint32_t index_;
  const Handler& handler_;
  const EventHooks& hooks_;
  std::map<uint32_t, Part> locals_;
  std::map<uint32_t, Label> ends_;  // Keyed by the values of Node::escape.
  uint32_t logged_node_ = 0;        // The id of the innermost logged node, under which a failure is logged.
  Int generation_;
  const Int work_ = builder_.declare();  // The Capture bits that sonde will need, and kHasWork.
  const Int rounds_ = builder_.declare();
  const Int failed_logged_node_ = builder_.declare();
  const Int failed_node_ = builder_.declare();
  const Int failed_address_ = builder_.declare();
  const Int held_ = builder_.declare();
  const Label refused_ = builder_.label();
  const Label releasing_ = builder_.label();
  const Label failed_ = builder_.label();
  const Label stopped_ = builder_.label();
};

}  // namespace sonde::script
