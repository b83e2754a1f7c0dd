// Memory that the agent maps only as it needs it.
//
// Address space that is merely reserved counts against RLIMIT_AS and RLIMIT_DATA, and mlockall() makes all of
// it resident. So each of the agent's tables starts at a few pages. The hooks keep pointers into the tables,
// which therefore cannot move. They are placed far beneath the program's mappings, where the kernel hands out
// no addresses until hundreds of gigabytes are in use, and each grows in place into the gap above it.
#pragma once

#include <linux/filter.h>

#include <atomic>

#include "agent/system/system.h"

namespace sonde::agent {

enum class Need {
  essential,  // Calls would go uncounted without it.
  optional,   // Growth is refused once the table has its share of the program's memory limit.
};

// The most that one table may take for optional needs.
size_t share_of_limit();
// Makes share_of_limit() assume, from now on, a memory limit no higher than this.
void foresee_limit(size_t limit);
// Notes that the program has code that may call mlockall().
void foresee_locking();

// Whether the filters so far, or one that is to come, let the agent make new mappings and extend old ones.
struct Permissions {
  bool may_map;
  bool may_grow;
  size_t likely_limit;  // The memory limit that the program may set later. SIZE_MAX if tables may grow.
};
Permissions permissions_under(const sock_fprog& filter);
Permissions present_permissions();

struct MapSource {
  int protection = PROT_READ | PROT_WRITE;
  int file = -1;  // A file is shared. Without one, the memory is private.
  size_t offset = 0;
};

// Maps `size` bytes at the start of an unused range of `span` bytes. Null on failure.
char* map_apart(size_t span, size_t size, const MapSource& source = {});

// Unmaps the page that marks where map_apart() began.
void close_region();

// How far a mapping is extended in advance, when a sandbox is about to keep it from growing.
struct Reserve {
  size_t size = 0;
  size_t sharers = 1;  // This many mappings of its kind divide one share_of_limit() between them.
};

// A GrowingMap's sizes, in bytes. `first` is a power of two, and no less than a page.
struct MapSizes {
  size_t first;
  size_t most;
  Reserve reserve{most};
};

// A mapping that doubles in place. Threads and signal handlers may extend it at the same time. One more page
// than size() is mapped, so that an entry may hang over the end.
class GrowingMap {
 public:
  // Maps the first part at `place`, or by map_apart() if that is zero.
  bool open(MapSizes sizes, const MapSource& source = {}, uintptr_t place = 0);

  // Unmaps it. Nothing may use it afterwards.
  void close() const;

  char* start() const { return start_; }
  size_t size() const { return size_.load(); }

  // Grows the map to at least this size. False if it cannot.
  bool reach(size_t size, Need need = Need::essential) { return size <= size_.load() || grow(size, need); }

  void take_reserve();

  // Calls visit(map) for each map that was opened without a `place`, which leaves out the parts of threads.
  template <typename Visit>
  static void for_each_placed(Visit visit) {
    for (GrowingMap* map = latest_placed_; map != nullptr; map = map->previous_placed_) visit(*map);
  }

 private:
  bool grow(size_t size, Need need);

  static inline GrowingMap* latest_placed_ = nullptr;

  char* start_ = nullptr;
  std::atomic<size_t> size_ = 0;
  size_t most_ = 0;
  Reserve reserve_;
  bool growth_has_failed_ = false;
  GrowingMap* previous_placed_ = nullptr;
};

// An array in a GrowingMap.
template <typename Entry>
class Table : public GrowingMap {
 public:
  bool open(size_t most_entries, const MapSource& source = {}) {
    return GrowingMap::open({kPageSize, most_entries * sizeof(Entry)}, source);
  }

  // The entry must be mapped already.
  Entry& operator[](size_t index) const { return reinterpret_cast<Entry*>(start())[index]; }

  // Grows the table to hold the entry. Null if it cannot.
  Entry* find(size_t index, Need need = Need::essential) {
    return reach((index + 1) * sizeof(Entry), need) ? &(*this)[index] : nullptr;
  }
};

// A hash table cannot be rehashed while other threads use it. So it is a row of levels, each twice as large
// as the one before, and a key has a few places in each. This yields the first place that `accepts`, or null.
// It goes on into levels that are not mapped yet only if `may_grow`.
template <typename Entry, typename Accepts>
Entry* search_levels(Table<Entry>& table, uint64_t hash, bool may_grow, Accepts accepts) {
  constexpr size_t kWays = 8;
  for (size_t first = 0, size = 1024;; first += size, size *= 2) {
    const size_t end = (first + size) * sizeof(Entry);
    if (may_grow ? !table.reach(end, Need::optional) : end > table.size()) return nullptr;
    for (size_t way = 0; way < kWays; ++way) {
      Entry& entry = table[first + (hash + way) % size];
      if (accepts(entry)) return &entry;
    }
  }
}

}  // namespace sonde::agent
