#include "model/rows/row.h"

namespace sonde {

const RowType& gap_type() {
  static const RowType type{"lost",
                            RowType::Kind::gap,
                            {.time = true},
                            {{"events", ColumnType::uint64}, {"on_cpu", ColumnType::int32}}};
  return type;
}

}  // namespace sonde
