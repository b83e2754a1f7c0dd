#include "format/parquet/module/arrays.h"

#include <cstring>

namespace sonde::parquet_module {
namespace {

using Buffer = std::shared_ptr<arrow::Buffer>;
using Data = std::shared_ptr<arrow::ArrayData>;
using Type = std::shared_ptr<arrow::DataType>;

Type item_type(ColumnType type, Dictionaries which) {
  if (type == ColumnType::text && which == Dictionaries::enumerators) return arrow::utf8();
  if (is_textual(type)) return arrow::dictionary(arrow::int32(), arrow::utf8());
  const Type others[] = {arrow::int8(),    arrow::int16(),  arrow::int32(),  arrow::int64(),
                         arrow::uint8(),   arrow::uint16(), arrow::uint32(), arrow::uint64(),
                         arrow::boolean(), arrow::float64()};
  return others[static_cast<size_t>(type)];
}

Type type_of(const Column& column, Dictionaries which) {
  const Type item = item_type(column.type, which);
  return column.form == Column::Form::single ? item
         : column.form == Column::Form::list ? arrow::list(item)
                                             : arrow::map(item, item);
}

// Makes a bitmap of `count` bits.
template <typename IsSet>
arrow::Result<Buffer> bitmap(int64_t count, IsSet is_set) {
  ARROW_ASSIGN_OR_RAISE(Buffer bits, arrow::AllocateEmptyBitmap(count));
  for (int64_t i = 0; i < count; ++i) arrow::bit_util::SetBitTo(bits->mutable_data(), i, is_set(i));
  return bits;
}

// Inverts sonde's bits for nulls into Arrow's for valid rows. It yields no buffer if no row is null.
arrow::Result<Buffer> validity_from(const arrow::Buffer& nulls, int64_t rows) {
  if (nulls.size() == 0) return Buffer{};
  ARROW_ASSIGN_OR_RAISE(Buffer bits, arrow::AllocateBitmap(rows));
  for (int64_t i = 0; i < bits->size(); ++i)
    bits->mutable_data()[i] = i < nulls.size() ? ~nulls.data()[i] : 0xff;
  return bits;
}

// Makes a map's entries from `items`, in which keys and values alternate.
Data entries_from(const Type& map, const Data& items, Buffer& ends) {
  const std::span<const int32_t> numbers{items->GetValues<int32_t>(1), static_cast<size_t>(items->length)};
  std::vector<Data> halves;
  for (size_t first = 0; first < 2; ++first) {
    std::vector<int32_t> half;
    for (size_t i = first; i < numbers.size(); i += 2) half.push_back(numbers[i]);
    halves.push_back(arrow::ArrayData::Make(items->type, items->length / 2,
                                            {nullptr, arrow::Buffer::FromVector(std::move(half))}, 0));
    halves.back()->dictionary = items->dictionary;
  }
  const auto* first_end = ends->data_as<int32_t>();
  std::vector<int32_t> halved{first_end, first_end + ends->size() / 4};
  for (int32_t& end : halved) end /= 2;
  ends = arrow::Buffer::FromVector(std::move(halved));
  return arrow::ArrayData::Make(map->field(0)->type(), items->length / 2, {nullptr}, halves, 0);
}

}  // namespace

arrow::Result<Buffer> Pieces::take() {
  ARROW_ASSIGN_OR_RAISE(const Buffer length, arrow::SliceBufferSafe(body_, next_, sizeof(int64_t)));
  const int64_t size = *length->data_as<int64_t>();
  const int64_t start = next_ + length->size();
  next_ = start + static_cast<int64_t>(parquet_wire::padded(size));
  return arrow::SliceBufferSafe(body_, start, size);
}

std::shared_ptr<arrow::Schema> schema_of(std::span<const Column> columns, Dictionaries which) {
  arrow::FieldVector fields;
  for (const Column& column : columns) fields.push_back(arrow::field(column.name, type_of(column, which)));
  return arrow::schema(fields);
}

arrow::Result<std::shared_ptr<arrow::Array>> read_array(const Column& column, int64_t rows, Pieces& pieces) {
  std::array<Buffer, 5> parts;
  for (Buffer& part : parts) {
    ARROW_ASSIGN_OR_RAISE(part, pieces.take());
  }
  auto& [nulls, ends, values, text_ends, texts] = parts;
  ARROW_ASSIGN_OR_RAISE(const Buffer validity, validity_from(*nulls, rows));
  const bool is_single = column.form == Column::Form::single;
  const int64_t count = is_single ? rows : ends->data_as<int32_t>()[rows];
  if (column.type == ColumnType::boolean) {
    const uint8_t* bytes = values->data();
    ARROW_ASSIGN_OR_RAISE(values, bitmap(count, [&](int64_t i) { return bytes[i] != 0; }));
  }
  Data items = arrow::ArrayData::Make(item_type(column.type, Dictionaries::all_texts), count,
                                      {is_single ? validity : nullptr, values});
  if (is_textual(column.type))
    items->dictionary =
        arrow::ArrayData::Make(arrow::utf8(), text_ends->size() / 4 - 1, {nullptr, text_ends, texts}, 0);
  if (is_single) return arrow::MakeArray(items);
  const Type type = type_of(column, Dictionaries::all_texts);
  if (column.form == Column::Form::map) items = entries_from(type, items, ends);
  return arrow::MakeArray(arrow::ArrayData::Make(type, rows, {validity, ends}, {items}));
}

}  // namespace sonde::parquet_module
