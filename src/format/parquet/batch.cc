#include "format/parquet/batch.h"

#include <absl/strings/ascii.h>

#include <set>

#include "base/utf8.h"

namespace sonde::parquet_file {
namespace {

static_assert(std::endian::native == std::endian::little);

size_t width_of(ColumnType type) {
  if (is_textual(type)) return sizeof(int32_t);
  if (type == ColumnType::boolean) return 1;
  if (type == ColumnType::real) return sizeof(double);
  return size_t{1} << static_cast<size_t>(type) % 4;
}

std::string_view bytes_of(const std::vector<int32_t>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int32_t)};
}

}  // namespace

Batch::Store::Store(const Column& column)
    : width_(width_of(column.type)),
      is_single_(column.form == Column::Form::single),
      is_textual_(is_textual(column.type)) {}

void Batch::Store::add_text(std::string_view text) {
  if (latest_.second < 0 || text != latest_.first) {
    const auto [place, is_new] = numbers_.try_emplace(absl::string_view{text.data(), text.size()},
                                                      static_cast<int32_t>(numbers_.size()));
    if (is_new) {
      texts_ += valid_utf8(text);
      text_ends_.push_back(static_cast<int32_t>(texts_.size()));
    }
    latest_.first = text;
    latest_.second = place->second;
  }
  add_number(static_cast<uint64_t>(latest_.second));
}

void Batch::Store::add_null(size_t row) {
  if (nulls_.size() <= row / 8) nulls_.resize(2 * (row / 8 + 1));
  nulls_[row / 8] = static_cast<char>(nulls_[row / 8] | 1 << row % 8);
  if (is_single_) {
    add_number(0);
  } else {
    ends_.push_back(ends_.back());
  }
}

void Batch::Store::add_cell(const Cells& cells, const Cell& cell, size_t row) {
  if (cell.kind == Cell::Kind::null || is_single_ == (cell.kind == Cell::Kind::list)) return add_null(row);
  for (const Cell& item : is_single_ ? std::span{&cell, 1} : std::span{&cell + 1, cell.size}) {
    if (is_textual_) {
      add_text(cells.text_of(item));
    } else {
      add_number(item.value);
    }
  }
  if (!is_single_) ends_.push_back(ends_.back() + static_cast<int32_t>(cell.size));
}

void Batch::Store::add_pieces(std::vector<std::string_view>& pieces) const {
  pieces.insert(pieces.end(), {nulls_, bytes_of(ends_), values_.text(), bytes_of(text_ends_), texts_});
}

Batch::Batch(const RowType& type) : has_(type.has) {
  if (has_.time) columns_.push_back({"time_ns", ColumnType::int64});
  if (has_.duration) columns_.push_back({"duration_ns", ColumnType::int64});
  if (has_.cpu) columns_.push_back({"cpu", ColumnType::int32});
  if (has_.pid) columns_.push_back({"pid", ColumnType::int32});
  if (has_.task) columns_.insert(columns_.end(), {{"tid", ColumnType::int32}, {"comm"}});
  // All of these names are reserved, so that a field's name does not depend on which of them its source has.
  // Names are compared in lower case, since SQL ignores case.
  std::set<std::string> taken{"time_ns", "duration_ns", "cpu", "pid", "tid", "comm", "host"};
  for (const Column& own : std::span{type.columns}.subspan(type.fields)) taken.insert(own.name);
  for (size_t i = 0; i < type.columns.size(); ++i) {
    std::string& name = columns_.emplace_back(type.columns[i]).name;
    name = valid_utf8(name);
    while (i < type.fields && (name.empty() || !taken.insert(absl::AsciiStrToLower(name)).second))
      name.insert(0, "arg_");
  }
  clear();
}

void Batch::clear() {
  stores_ = std::vector<Store>(columns_.begin(), columns_.end());
  rows_ = bytes_ = 0;
}

size_t Batch::add(const Row& row) {
  constexpr size_t kOwnBytes = 32;
  Store* store = stores_.data();
  const auto add_optional = [&](const auto& number) {
    if (number) {
      store->add_number(static_cast<uint64_t>(*number));
    } else {
      store->add_null(rows_);
    }
    ++store;
  };
  if (has_.time) add_optional(row.time_ns);
  if (has_.duration) add_optional(row.duration_ns);
  if (has_.cpu) store++->add_number(static_cast<uint64_t>(row.cpu));
  if (has_.pid) add_optional(row.pid);
  if (has_.task) {
    store++->add_number(static_cast<uint64_t>(row.tid));
    store++->add_text(row.comm);
  }
  const Cells& cells = *row.cells;
  for (const Cell* cell = cells.first(); store != stores_.data() + stores_.size();
       ++store, cell = cell->next()) {
    INVARIANT(cell < cells.first() + cells.size());
    store->add_cell(cells, *cell, rows_);
  }
  ++rows_;
  bytes_ += kOwnBytes + cells.bytes();
  return kOwnBytes + cells.bytes();
}

std::vector<std::string_view> Batch::pieces() const {
  std::vector<std::string_view> all{{reinterpret_cast<const char*>(&rows_), sizeof rows_}};
  for (const Store& store : stores_) store.add_pieces(all);
  return all;
}

}  // namespace sonde::parquet_file
