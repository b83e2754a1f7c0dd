// The tables of handlers that run as machine code. They are ordinary arrays and chained hash tables, whose
// every word is a cell that is read and written through a transaction.
//
//   a hash table:  the rows made so far, and the next to evict | lists of free rows | buckets | rows
//   one of its rows:  the key's hash | the next row | the key | the values
//
// An array has only rows, and those have only values. A per-CPU table has several copies of the values,
// called stripes. A cell refers to a row by its number, counting from one.
#pragma once

#include "ir/core/record.h"
#include "ir/core/texts.h"
#include "ir/core/transaction.h"

namespace sonde::ir {

// Where a table lies among the cells. Offsets and sizes are in bytes.
struct TableLayout {
  static constexpr uint32_t kMostKeyParts = 12;
  // A thread takes rows from a list of its own, so that threads which insert and erase share no cell.
  static constexpr uint32_t kFreeLists = 16;
  static constexpr uint32_t kHeaderSize = (1 + kFreeLists) * kCacheLineSize;

  uint32_t header;
  uint32_t buckets;
  uint32_t bucket_mask;
  uint32_t rows;
  uint32_t row_size;
  uint32_t values;  // From the start of a row.
  uint32_t stripe_size;
  uint32_t stripe_mask;
  uint32_t capacity;
  uint32_t words;
  uint32_t key_words;
  uint8_t is_hash;
  uint8_t evicts;
  uint8_t keeps_rows;
  uint8_t key_parts;
  uint16_t text_words[kMostKeyParts];  // For each part of the key, its size if it is a text, or else zero.
};

// A key's hash is kFirstHash, mixed with each of its parts in turn. A part that is a text is hashed first.
constexpr int64_t kFirstHash = 0x2545f4914f6cdd1d;

inline int64_t hash_of_text(const int64_t* text) {
  uint64_t hash = kFirstHash;
  do {
    hash = record::mixed(hash, static_cast<uint64_t>(*text));
  } while (!texts::is_last(*text++));
  return static_cast<int64_t>(hash);
}

class SharedTable {
 public:
  enum Field : uint32_t { kHash, kNext, kKey };
  static constexpr int64_t kInUse = INT64_MIN;  // Every stored hash has this bit.

  SharedTable(const TableLayout& layout, Transaction& transaction) : layout_(layout), cells_(transaction) {}

  // These four return a row's number, or zero. An array's key is its index.
  uint32_t find(const int64_t* key) {
    if (layout_.is_hash == 0)
      return static_cast<uint64_t>(*key) < layout_.capacity ? static_cast<uint32_t>(*key) + 1 : 0;
    return search(hash_of(key), [&](uint32_t row) { return has_key(row, key); }).row;
  }

  uint32_t find_hashed(int64_t hash) {
    return search(hash | kInUse, [](uint32_t) { return true; }).row;
  }

  // As find_hashed(), for a table that keeps its rows. There, one that is found stays found, so the commit
  // need not check the way to it.
  uint32_t find_kept(int64_t hash) const {
    uint32_t link = bucket(hash);
    for (int steps = 0; steps < kLongestChain; ++steps) {
      const auto row = static_cast<uint32_t>(cells_.peek(link));
      if (row - 1 >= layout_.capacity) break;
      if (cells_.peek(field(row, kHash)) == (hash | kInUse)) return row;
      link = field(row, kNext);
    }
    return 0;
  }

  uint32_t insert(const int64_t* key) {
    if (const uint32_t found = find(key); found != 0 || layout_.is_hash == 0) return found;
    const uint32_t row = take_row();
    if (row == 0) return 0;
    const int64_t hash = hash_of(key);
    cells_.store(field(row, kHash), hash);
    cells_.change(field(row, kNext), cells_.load(bucket(hash)));
    cells_.store(bucket(hash), row);
    for_each_key_word(key, [&](uint32_t word) { cells_.change(field(row, kKey + word), key[word]); });
    return row;
  }

  void erase(const int64_t* key) {
    if (const uint32_t row = find(key)) erase_row(row);
  }

  void erase_row(uint32_t row) {
    if (layout_.is_hash == 0) return clear_values(row);
    unlink(row);
    cells_.store(field(row, kHash), 0);
    cells_.change(field(row, kNext), cells_.load(free_list(cells_.thread())));
    cells_.store(free_list(cells_.thread()), row);
  }

  // Rows with higher numbers have never been used.
  uint32_t rows_made() { return layout_.is_hash != 0 ? row_in(layout_.header) : layout_.capacity; }
  bool is_in_use(uint32_t row) { return layout_.is_hash == 0 || cells_.load(field(row, kHash)) != 0; }

  void erase_rows() {
    for (uint32_t row = rows_made(); row != 0; --row) {
      if (is_in_use(row)) erase_row(row);
    }
  }

  // The offset of the first cell of a row's values, in any stripe or in the one that this thread adds to.
  uint32_t values_of(uint32_t row, uint32_t stripe) const {
    return field(row, 0) + layout_.values + (stripe & layout_.stripe_mask) * layout_.stripe_size;
  }
  uint32_t values_of(uint32_t row) const { return values_of(row, cells_.stripe()); }

  void read_key(uint32_t row, int64_t* key) {
    if (layout_.is_hash == 0) *key = row - 1;
    for (uint32_t part = 0, word = 0; layout_.is_hash != 0 && part < layout_.key_parts; ++part) {
      const auto next = [&](uint64_t at) { return cells_.load(field(row, kKey + word + at)); };
      if (const uint32_t size = layout_.text_words[part]; size != 0) {
        texts::fill(key + word, size, next);
        word += size;
      } else {
        key[word] = next(0);
        ++word;
      }
    }
  }

 private:
  // A chain is endless only if it is read as it changes, or has been overwritten.
  static constexpr int kLongestChain = 256;

  struct Found {
    uint32_t row;
    uint32_t link;  // The cell that leads to it.
  };

  uint32_t field(uint32_t row, uint64_t cell) const {
    return layout_.rows + (row - 1) * layout_.row_size + static_cast<uint32_t>(cell * sizeof(Cell));
  }
  uint32_t bucket(int64_t hash) const {
    return layout_.buckets + (static_cast<uint32_t>(hash) & layout_.bucket_mask) * uint32_t{sizeof(Cell)};
  }
  uint32_t free_list(uint32_t number) const {
    return layout_.header + (1 + number % TableLayout::kFreeLists) * kCacheLineSize;
  }

  uint32_t row_in(uint32_t cell) {
    const auto row = static_cast<uint64_t>(cells_.load(cell));
    return row <= layout_.capacity ? static_cast<uint32_t>(row) : 0;
  }

  // A text counts only as far as the word that holds its terminator. The row's cells beyond that are stale.
  template <typename Visit>
  void for_each_key_word(const int64_t* key, Visit visit) const {
    for (uint32_t part = 0, first = 0; part < layout_.key_parts; ++part) {
      const uint32_t size = std::max<uint32_t>(layout_.text_words[part], 1);
      uint32_t word = first;
      do {
        visit(word);
      } while (!texts::is_last(key[word]) && ++word < first + size);
      first += size;
    }
  }

  int64_t hash_of(const int64_t* key) const {
    uint64_t hash = kFirstHash;
    for (uint32_t part = 0; part < layout_.key_parts; ++part) {
      const uint32_t size = layout_.text_words[part];
      hash = record::mixed(hash, static_cast<uint64_t>(size != 0 ? hash_of_text(key) : *key));
      key += std::max<uint32_t>(size, 1);
    }
    return static_cast<int64_t>(hash) | kInUse;
  }

  bool has_key(uint32_t row, const int64_t* key) {
    bool is_equal = true;
    for_each_key_word(key,
                      [&](uint32_t word) { is_equal &= cells_.load(field(row, kKey + word)) == key[word]; });
    return is_equal;
  }

  template <typename Accepts>
  Found search(int64_t hash, Accepts accepts) {
    uint32_t link = bucket(hash);
    for (int steps = 0; steps < kLongestChain; ++steps) {
      const uint32_t row = row_in(link);
      if (row == 0) break;
      if (cells_.load(field(row, kHash)) == hash && accepts(row)) return {row, link};
      link = field(row, kNext);
    }
    return {0, 0};
  }

  void clear_values(uint32_t row) {
    for (uint32_t stripe = 0; stripe <= layout_.stripe_mask; ++stripe) {
      // The first cell is written even if it is zero, so that a one-step transaction notices.
      cells_.store(values_of(row, stripe), 0);
      for (uint32_t word = 1; word < layout_.words; ++word)
        cells_.change(values_of(row, stripe) + word * sizeof(Cell), 0);
    }
  }

  void unlink(uint32_t row) {
    const Found found = search(cells_.load(field(row, kHash)), [&](uint32_t other) { return other == row; });
    if (found.row != 0) cells_.store(found.link, cells_.load(field(row, kNext)));
    clear_values(row);
  }

  uint32_t take_from(uint32_t list) {
    const uint32_t row = row_in(list);
    if (row != 0) cells_.store(list, cells_.load(field(row, kNext)));
    return row;
  }

  // Returns a row whose values are zero. A full table that evicts gives up its rows in turn.
  uint32_t take_row() {
    if (const uint32_t row = take_from(free_list(cells_.thread()))) return row;
    if (const uint32_t made = rows_made(); made < layout_.capacity) {
      cells_.store(layout_.header, made + 1);
      return made + 1;
    }
    for (uint32_t list = 0; list < TableLayout::kFreeLists; ++list) {
      if (const uint32_t row = take_from(free_list(list))) return row;
    }
    if (layout_.evicts == 0) return 0;
    const uint32_t latest_evicted = layout_.header + sizeof(Cell);
    const uint32_t row = row_in(latest_evicted) % layout_.capacity + 1;
    cells_.store(latest_evicted, row);
    unlink(row);
    return row;
  }

  const TableLayout& layout_;
  Transaction& cells_;
};

}  // namespace sonde::ir
