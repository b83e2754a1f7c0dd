#include "agent/call_tree.h"

#include "agent/throttling.h"

namespace sonde::agent {
namespace {

// The same sum as in hooks_x86_64.S. Siblings never collide, and a small tree touches few pages.
std::atomic_ref<uint32_t> bucket_for(uint32_t parent, uint32_t function) {
  const uint32_t index = (parent / sizeof(Node) * 3 + function) % kBucketCount;
  return std::atomic_ref{reinterpret_cast<uint32_t*>(process.arena + kBucketsOffset)[index]};
}

uint32_t find(uint32_t parent, uint32_t function) {
  constexpr int kLongestChain = 4096;  // Only damage to the arena makes a chain endless.
  uint32_t offset = bucket_for(parent, function).load(std::memory_order_acquire);
  for (int steps = 0; offset != 0 && steps < kLongestChain; ++steps) {
    const Node& node = process.at<Node>(offset);
    if (node.parent == parent && node.function == function) return process.offset_of(&node);
    offset = node.next;
  }
  return 0;
}

uint32_t take_chunk() {
  const uint32_t chunks = (process.arena_size - kCellsOffset) / kChunkSize;
  const std::atomic_ref used{process.header().chunks_used};
  if (used.load() >= chunks) return 0;
  const uint32_t chunk = used.fetch_add(1);
  return chunk < chunks ? kCellsOffset + chunk * kChunkSize : 0;
}

// Aligned to its size, so that no cell straddles a cache line or a chunk.
uint32_t allocate(uint32_t& next_cell, uint32_t size) {
  const std::atomic_ref cursor{next_cell};
  for (uint32_t seen = cursor.load();;) {
    uint32_t cell = (seen + size - 1) & -size;
    if (cell % kChunkSize == 0) cell = take_chunk();
    if (cell == 0) return 0;
    if (cursor.compare_exchange_strong(seen, cell + size)) return cell & process.cell_mask();
  }
}

// A signal handler may add the same key meanwhile; sonde adds such twins together.
uint32_t publish(uint32_t cell, uint32_t parent, uint32_t function, uint32_t totals) {
  if (cell == 0) return 0;
  Node& node = process.at<Node>(cell);
  node.function = function;
  node.totals = totals;
  std::atomic_ref{node.parent}.store(parent, std::memory_order_release);
  const std::atomic_ref bucket = bucket_for(parent, function);
  node.next = bucket.load();
  while (!bucket.compare_exchange_weak(node.next, cell)) {
  }
  return cell;
}

}  // namespace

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
    if (used.load() >= process.header().max_nodes) return 0;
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
