#include "script/run/store.h"

#include <algorithm>
#include <cstring>

namespace sonde::script {

void append_key(Key& key, int64_t number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof number);
}
void append_key(Key& key, std::string_view text) {
  key.append(text.substr(0, text.find('\0'))).push_back('\0');
}

std::vector<Value> split_key(std::string_view key, const Global& global) {
  std::vector<Value> parts;
  for (const ValueType type : global.keys) {
    Value& part = parts.emplace_back();
    if (type == ValueType::text) {
      part.text = key.data();
      key.remove_prefix(part.text.size() + 1);
    } else {
      std::memcpy(&part.number, key.data(), sizeof part.number);
      key.remove_prefix(sizeof part.number);
    }
  }
  return parts;
}

const Cell* LocalStore::find(const Key& key) {
  const auto found = entries_.find(key);
  return found != entries_.end() ? &found->second.cell : nullptr;
}

Cell& LocalStore::make(const Key& key) {
  if (global_.wraps) {
    if (entries_.size() >= global_.size) entries_.erase(by_age_.extract(by_age_.begin()).mapped());
    by_age_.emplace(next_age_, key);
  }
  return entries_.emplace(key, Entry{{}, next_age_++}).first->second.cell;
}

bool LocalStore::change(const Key& key, absl::FunctionRef<void(Cell&)> how) {
  const auto found = entries_.find(key);
  if (found == entries_.end() && entries_.size() >= global_.size && !global_.wraps) return false;
  how(found != entries_.end() ? found->second.cell : make(key));
  return true;
}

bool LocalStore::merge(const Key& key, const Cell& more) {
  const auto found = entries_.find(key);
  const bool is_new = found == entries_.end();
  Cell& cell = is_new ? make(key) : found->second.cell;
  if (is_new || global_.kernel_assigns ||
      (global_.type == ValueType::statistics && cell.statistics.empty())) {
    cell = more;
  } else if (global_.type == ValueType::statistics) {
    global_.statistics.merge(cell.statistics, more.statistics);
  } else {
    cell.number = ir::compute(ir::Op::add, cell.number, more.number);
  }
  return entries_.size() <= global_.size;
}

void LocalStore::erase(const Key& key) {
  if (const auto gone = entries_.extract(key)) by_age_.erase(gone.mapped().age);
}

void LocalStore::clear() {
  entries_.clear();
  by_age_.clear();
}

Rows LocalStore::rows() {
  std::vector<const decltype(entries_)::value_type*> order;
  order.reserve(entries_.size());
  for (const auto& entry : entries_) order.push_back(&entry);
  std::ranges::sort(order, {}, [](const auto* entry) { return entry->second.age; });
  Rows all;
  all.reserve(order.size());
  for (const auto* entry : order) all.emplace_back(entry->first, entry->second.cell);
  return all;
}

}  // namespace sonde::script
