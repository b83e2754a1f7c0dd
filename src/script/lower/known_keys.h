// The keys of arrays that are known before any event, such as the one in times[probefunc()].
#pragma once

#include "script/compile/tree.h"

namespace sonde::script {

// Whether some of the keys are texts, and each of those depends on nothing but the site.
bool has_only_known_texts(std::span<const Node> keys);

// Returns ir::hash_of_text() of such a key at each site, as a table holds it in `capacity` bytes.
std::vector<int64_t> hashes_by_site(const Node& key, std::span<const Site> sites, size_t capacity);

}  // namespace sonde::script
