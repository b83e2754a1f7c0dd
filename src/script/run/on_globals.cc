// The evaluator's work on globals.
#include <algorithm>
#include <numeric>

#include "script/run/evaluator.h"

namespace sonde::script {
namespace {

using Kind = Node::Kind;

bool is_slice(const Node& node) { return std::ranges::count(node.keys(), Kind::any, &Node::kind) > 0; }

}  // namespace

Value Evaluator::on_global(const Node& node) {
  const Global& global = program_.globals[node.slot];
  const Result<Store*> found = globals_.store(node.slot);
  if (!found) {
    fail({found.error().message, node.at});
    return {};
  }
  Store& store = **found;
  if (node.kind == Kind::foreach) {
    foreach (node, store)
      ;
    return {};
  }
  if (is_slice(node)) {
    const Rows rows = rows_matching(node, store);
    for (size_t i = 0; node.kind == Kind::erase && i < rows.size(); ++i) store.erase(rows[i].first);
    return {!rows.empty()};
  }
  Key key;
  for (const Node& part : node.keys()) {
    if (part.is_text()) {
      append_key(key, value(part).text);
    } else {
      append_key(key, number(part));
    }
  }
  Value given = node.keys().size() != node.operands.size() ? value(node.operands.back()) : Value{};
  if (leaving_ != kNone) return {};
  if (node.kind == Kind::erase) {
    if (key.empty()) {
      store.clear();
    } else {
      store.erase(key);
    }
    return {};
  }
  if (!node.changes_global()) {
    const Cell* cell = store.find(key);
    if (node.kind == Kind::contains) return {cell != nullptr};
    if (node.kind != Kind::global) return extract(node, cell, given.number);
    return cell != nullptr ? Value{cell->number, cell->text} : Value{};
  }
  const bool has_room = store.change(key, [&](Cell& cell) {
    if (node.kind == Kind::sample) {
      cell.statistics.resize(global.words());
      global.statistics.add(cell.statistics, std::exchange(given.number, 0));
    } else if (node.kind == Kind::add) {
      given.number = std::exchange(cell.number, ir::compute(ir::Op::add, cell.number, given.number));
    } else {
      static_cast<Value&>(cell) = given;
    }
  });
  if (!has_room) fail(failure_of(node, 0, program_));
  return given;
}

Value Evaluator::extract(const Node& node, const Cell* cell, int64_t index) {
  const StatisticsLayout& shape = program_.globals[node.slot].statistics;
  const auto extractor = node.as<Extractor>();
  if (cell == nullptr || cell->statistics.empty() || shape.extract(cell->statistics, Extractor::count) == 0) {
    if (node.kind == Kind::histogram || extractor > Extractor::sum) fail(failure_of(node, 0, program_));
    return {};
  }
  if (node.kind == Kind::histogram) return {0, shape.histogram_text(cell->statistics)};
  if (extractor != Extractor::bucket || static_cast<uint64_t>(index) < shape.histogram.buckets())
    return {shape.extract(cell->statistics, extractor, index)};
  fail({"histogram index out of range", node.at});
  return {};
}

Rows Evaluator::rows_matching(const Node& node, Store& store) {
  std::vector<Value> wanted;
  for (const Node& part : node.keys()) wanted.push_back(value(part));
  Rows rows = leaving_ == kNone ? store.rows() : Rows{};
  if (wanted.empty()) return rows;
  std::erase_if(rows, [&](const auto& row) {
    const std::vector<Value> parts = split_key(row.first, program_.globals[node.slot]);
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (node.keys()[i].kind != Kind::any &&
          (parts[i].number != wanted[i].number || parts[i].text != wanted[i].text))
        return true;
    }
    return false;
  });
  return rows;
}

// The loop goes over the rows as they were at its start.
void Evaluator::foreach (const Node& node, Store & store) {
  const Global& global = program_.globals[node.slot];
  const int64_t limit = number(node.operands[0]);
  const Rows rows = rows_matching(node, store);
  std::vector<Value> ranks;
  for (size_t i = 0; node.number != 0 && i < rows.size(); ++i) {
    const auto& [key, cell] = rows[i];
    if (std::abs(node.number) > 1) {
      ranks.push_back(split_key(key, global)[static_cast<size_t>(std::abs(node.number) - 2)]);
    } else if (global.type == ValueType::statistics) {
      ranks.push_back({global.statistics.extract(cell.statistics, node.as<Extractor>())});
    } else {
      ranks.push_back({cell.number, cell.text});
    }
  }
  std::vector<size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  if (node.number != 0) {
    std::ranges::stable_sort(order, [&](size_t a, size_t b) {
      if (node.number < 0) std::swap(a, b);
      return std::tie(ranks[a].number, ranks[a].text) < std::tie(ranks[b].number, ranks[b].text);
    });
  }
  const Words start = log_;
  for (int64_t round = 0; round < std::min(limit, std::ssize(order)) && leaving_ == kNone; ++round) {
    const auto& [key, cell] = rows[order[static_cast<size_t>(round)]];
    std::vector<Value> parts = split_key(key, global);
    for (size_t i = 0; i < parts.size(); ++i) locals_[node.locals[i]] = std::move(parts[i]);
    if (node.locals.back() != kNone) locals_[node.locals.back()] = {cell.number, cell.text};
    log_ = start;
    number(node.operands[1]);
    services_.output.flush_if_long();
  }
}

}  // namespace sonde::script
