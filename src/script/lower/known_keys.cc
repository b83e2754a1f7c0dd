#include "script/lower/known_keys.h"

#include <algorithm>

#include "ir/core/shared_table.h"

namespace sonde::script {
namespace {

// A call of a function that only returns a value is a sequence of that one value.
bool is_known_text(const Node& node) {
  using enum Node::Kind;
  const bool is_plain = node.kind == text || node.kind == site_fact || node.kind == concatenation ||
                        (node.kind == sequence && node.operands.size() == 1);
  return is_plain && !node.is_logged && std::ranges::all_of(node.operands, is_known_text);
}

std::string known_text(const Node& node, const Site& site) {
  std::string text =
      node.kind == Node::Kind::site_fact ? std::string{text_of(site, node.as<SiteFact>())} : node.text;
  for (const Node& operand : node.operands) text += known_text(operand, site);
  return text.substr(0, std::min<size_t>(node.longest, text.find('\0')));
}

}  // namespace

bool has_only_known_texts(std::span<const Node> keys) {
  return std::ranges::any_of(keys, &Node::is_text) &&
         std::ranges::all_of(keys, [](const Node& key) { return !key.is_text() || is_known_text(key); });
}

std::vector<int64_t> hashes_by_site(const Node& key, std::span<const Site> sites, size_t capacity) {
  std::vector<int64_t> hashes;
  for (const Site& site : sites) {
    std::vector<int64_t> words(capacity / sizeof(int64_t));
    known_text(key, site).copy(reinterpret_cast<char*>(words.data()), capacity - 1);
    hashes.push_back(ir::hash_of_text(words.data()));
  }
  return hashes;
}

}  // namespace sonde::script
