// @entry, which gives a .return probe values from its function's entry. A second handler runs at the entry
// and stores each value in an array, keyed by the call. The .return handler takes it out again.
#include <algorithm>

#include "script/compile/elaborator.h"

namespace sonde::script {
namespace {

// The most calls that can be in progress at once. The arrays wrap, so one that never returns is evicted in
// time.
constexpr uint32_t kMostCalls = 16'384;

// Whether the kernel can compute the value, wherever the script's globals are kept.
bool is_plain(const Node& value) {
  return value.kind < Node::Kind::call && !value.is_on_global() &&
         std::ranges::all_of(value.operands, is_plain);
}

}  // namespace

// A function's parameters are gone by its return. A system call's are still in the caller's registers.
bool Elaborator::is_of_entry(const Syntax& syntax) const {
  const Syntax* root = &syntax;
  while (root->form == Form::member || root->form == Form::index || root->form == Form::pretty)
    root = root->parts.data();
  return handler_.at_return && handler_.site().kind != Site::Kind::syscall &&
         frames_.back().function == nullptr && root->form == Form::context && root->word != "$return" &&
         root->word != "$$return" && root->word != "$$name";
}

bool Elaborator::is_defined(const Syntax& syntax) {
  const std::map<std::string, uint32_t> locals = frame().locals;
  const size_t frames = frames_.size();
  ++defined_depth_;
  bool is_found = false;
  if (syntax.form == Form::name) {
    is_found = syntax.word == kNull || locals.contains(syntax.word) ||
               shared_.env.script.global(syntax.word, *frame().file);
  } else if (is_typed(syntax) && !syntax.word.starts_with("$$") && !is_of_entry(syntax)) {
    is_found = static_cast<bool>(locate(syntax));
  } else {
    is_found = static_cast<bool>(expression(syntax));
  }
  --defined_depth_;
  INVARIANT(frames_.size() == frames);
  frame().locals = locals;
  return is_found;
}

Result<Node> Elaborator::at_entry(const Syntax& syntax) {
  const Location at = place(syntax);
  if (!entry_) {
    entry_handler_ = std::make_unique<Handler>(Handler{handler_.sites, false, handler_.at});
    entry_ = std::make_unique<Elaborator>(shared_, *entry_handler_);
    entry_->frames_.emplace_back();
  }
  entry_->frame().file = frame().file;
  entry_->frame().caller = frame().caller;
  if (defined_depth_ > 0) {
    if (!entry_->is_defined(syntax)) return Error{};
    Result<Node> tried = entry_->expression(syntax);
    return tried ? tried : number_node(at, 0);
  }
  const std::string key = text_of(syntax);
  if (!saved_.contains(key)) {
    Node value = TRY(entry_->expression(syntax));
    for (const auto& [name, slot] : entry_->frame().locals) {
      if (!entry_->set_locals_.contains(slot))
        return error_at(
            at, "@entry is worked out alone, where '{}' has no value; use a $variable or a global", name);
    }
    const uint32_t local = new_local(at, "@entry");
    if (value.pointee) pointees_[local] = *value.pointee;
    saved_[key] = {std::move(value), local};
  }
  return local_node(at, saved_[key].local);
}

bool Elaborator::sees_every_entry() const {
  const Target& target = shared_.env.target;
  return !target.program.empty() && target.pid == 0 && handler_.site().kind == Site::Kind::program &&
         std::ranges::none_of(*handler_.sites, &Site::needs_entry);
}

// Completes the entry's handler, and adds the code that fetches its values to `before`. A call that began
// before the run has no values, and its return is ignored.
Result<Handler> Elaborator::finish_entry(std::vector<Node>& before) {
  const Location at = handler_.at;
  const Node number = number_node(at, static_cast<int64_t>(shared_.program.globals.size()));
  std::vector<Node> saving;
  const auto keys_of = [&](Elaborator& side, const char* depth,
                           std::vector<Node>& statements) -> Result<std::vector<Node>> {
    std::vector<Node> keys;
    keys.push_back(side.to_temporary(TRY(side.call_library("__call_owner", at)), statements));
    keys.push_back(side.to_temporary(TRY(side.call_library(depth, at, {number})), statements));
    keys.push_back(side.to_temporary(TRY(side.call_library("__called_function", at)), statements));
    return keys;
  };
  const std::vector<Node> entry_keys = TRY(keys_of(*entry_, "__enter_call", saving));
  const std::vector<Node> return_keys = TRY(keys_of(*this, "__leave_call", before));
  std::vector<Node> passing_over;
  if (sees_every_entry()) passing_over.push_back(TRY(call_library("__pass_over_return", at)));
  passing_over.push_back(with_slot(node_of(Kind::leave, at), frame().next_label));
  // The array that tells whether the entry was seen should be one that the kernel holds. Otherwise the kernel
  // could not know whether the handler runs.
  const auto first_slot = static_cast<uint32_t>(shared_.program.globals.size());
  const auto plain = std::ranges::find_if(saved_, [](const auto& one) { return is_plain(one.second.value); });
  const Element seen{
      first_slot + static_cast<uint32_t>(plain != saved_.end() ? std::distance(saved_.begin(), plain) : 0),
      return_keys};
  before.push_back(node_of(Kind::choice, at, seen.node(Kind::contains, at), node_of(Kind::empty, at),
                           Node{Kind::sequence, at, std::move(passing_over)}));
  for (auto& [text, saved] : saved_) {
    const auto slot = static_cast<uint32_t>(shared_.program.globals.size());
    shared_.program.globals.push_back(
        {fmt::format("@entry({})", text), at, entry_keys.size(), kMostCalls, false, true, {}, true, true});
    shared_.program.globals.back().is_per_call = true;
    Node& store = saving.emplace_back(Element{slot, entry_keys}.node(Kind::set_global, at));
    store.operands.push_back(std::move(saved.value));
    const Element kept{slot, return_keys};
    before.push_back(set_local_node(at, saved.local, kept.node(Kind::global, at)));
    before.push_back(kept.node(Kind::erase, at));
  }
  entry_handler_->body = Node{Kind::sequence, at, std::move(saving)};
  return std::move(*entry_handler_);
}

}  // namespace sonde::script
