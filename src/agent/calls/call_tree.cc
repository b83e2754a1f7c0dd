#include "agent/calls/call_tree.h"

#include "agent/arena_map.h"
#include "agent/calls/throttling.h"

namespace sonde::agent {
namespace {

// The hash is the same as FIND_NODE's in hooks.S. Siblings never collide, and a small tree touches few pages.
uint32_t* bucket_for(uint32_t parent, uint32_t function) {
  return find_bucket((parent / sizeof(Node) * 3 + function) % kBucketCount);
}

uint32_t find(uint32_t parent, uint32_t function) {
  constexpr int kLongestChain = 4096;  // Only damage to the arena makes a chain endless.
  uint32_t* bucket = bucket_for(parent, function);
  uint32_t offset = bucket != nullptr ? std::atomic_ref{*bucket}.load(std::memory_order_acquire) : 0;
  // A chain may lead through the nodes of a fork, which has mapped more of the arena.
  for (int steps = 0; offset != 0 && steps < kLongestChain && map_cells(offset + sizeof(Node)); ++steps) {
    const Node& node = process.at<Node>(offset);
    if (node.parent == parent && node.function == function) return process.offset_of(&node);
    offset = node.next;
  }
  return 0;
}

// A cell is aligned to its size, so that none straddles a cache line or a chunk.
uint32_t allocate(uint32_t& next_cell, uint32_t size) {
  const std::atomic_ref cursor{next_cell};
  for (uint32_t seen = cursor.load();;) {
    uint32_t cell = (seen + size - 1) & -size;
    if (cell % kChunkSize == 0) cell = take_chunk();
    if (cell == 0) return 0;
    if (cursor.compare_exchange_strong(seen, cell + size)) return cell & process.cell_mask();
  }
}

// Links a cell into its bucket. A signal handler may add the same key meanwhile; sonde adds the two together.
uint32_t publish(uint32_t cell, uint32_t parent, uint32_t function, uint32_t totals) {
  uint32_t* head = bucket_for(parent, function);
  if (cell == 0 || head == nullptr) return 0;
  Node& node = process.at<Node>(cell);
  node.function = function;
  node.totals = totals;
  std::atomic_ref{node.parent}.store(parent, std::memory_order_release);
  const std::atomic_ref bucket{*head};
  node.next = bucket.load();
  while (!bucket.compare_exchange_weak(node.next, cell)) {
  }
  return cell;
}

// Paths can be folded and counts cannot, so paths leave a fifth of the cells free.
bool has_room_for_paths() {
  const uint32_t used = end_of_chunks();
  return used + used / 4 <= process.arena_size && map_cells(used + used / 4, Need::optional);
}

}  // namespace

uint32_t end_of_chunks() {
  const uint64_t end = kCellsOffset + uint64_t{process.header().chunks_used} * kChunkSize;
  return static_cast<uint32_t>(smaller<uint64_t>(end, process.arena_size));
}

uint32_t take_chunk() {
  const uint32_t chunks = (process.arena_size - kCellsOffset) / kChunkSize;
  const std::atomic_ref used{process.header().chunks_used};
  for (uint32_t chunk = used.load(); chunk < chunks;) {
    const uint32_t offset = kCellsOffset + chunk * kChunkSize;
    if (!map_cells(offset + kChunkSize)) return 0;
    if (used.compare_exchange_weak(chunk, chunk + 1)) return offset;
  }
  return 0;
}

uint32_t totals_for(ThreadRecord& record, uint32_t function) {
  const uint32_t parent = process.offset_of(&record.totals_root);
  if (const uint32_t found = find(parent, function)) return found;
  const uint32_t cell = allocate(record.cursor, sizeof(Totals));
  if (cell != 0) process.at<Totals>(cell).calls_to_review = calls_between_reviews();
  return publish(cell, parent, function, cell);
}

uint32_t child_of(ThreadRecord& record, uint32_t parent, uint32_t function) {
  if (const uint32_t found = find(parent, function)) return found;
  if (function != kCalibrationFunction) {
    const std::atomic_ref used{process.header().nodes_used};
    if (used.load() >= process.header().max_nodes || !has_room_for_paths()) return 0;
    used.fetch_add(1);
  }
  const uint32_t totals = totals_for(record, function);
  return totals == 0 ? 0 : publish(allocate(record.cursor, sizeof(Node)), parent, function, totals);
}

uint32_t side_counter(ThreadRecord& record, uint32_t totals, uint32_t kind) {
  if (const uint32_t found = find(totals, kind)) return found;
  return publish(allocate(record.counter_cursor, sizeof(Node)), totals, kind, totals);
}

}  // namespace sonde::agent
