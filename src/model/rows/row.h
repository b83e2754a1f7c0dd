// Several sources (live events, graphs, logs, samples, profiles and counts) must reach several outputs that
// other programs analyse. To avoid a converter for each pair, every source turns its data into rows, and
// every such output is a RowSink. A RowType is like a table's schema. A Row has the members that most types
// share, such as the time and the thread, and Cells for its type's own columns.
#pragma once

#include <bit>
#include <optional>
#include <span>
#include <vector>

#include "base/text_buffer.h"
#include "model/graph/coroutine.h"
#include "model/rows/column.h"

namespace sonde {

struct RunFacts;

struct Cell {
  enum class Kind : uint8_t { null, number, text, list };

  uint64_t value = 0;  // A number's bits, or the offset of a text among the row's texts.
  uint32_t size = 0;   // A text's length, or the number of a list's items, which are the cells after it.
  Kind kind = Kind::null;

  const Cell* next() const { return this + 1 + (kind == Kind::list ? size : 0); }
};

// The values of one row, in the order of its columns. Texts are raw bytes, and not safe for a terminal.
class Cells {
 public:
  void clear() {
    cells_.clear();
    texts_.cut();
  }

  void add_null() { cells_.emplace_back(); }
  template <typename Integer>
  void add_number(Integer number) {
    cells_.push_back({static_cast<uint64_t>(number), 0, Cell::Kind::number});
  }
  void add_real(double number) { add_number(std::bit_cast<uint64_t>(number)); }
  void add_text(std::string_view text) {
    cells_.push_back({texts_.size(), static_cast<uint32_t>(text.size()), Cell::Kind::text});
    texts_.put(text);
  }
  void add_text_or_null(std::string_view text) {
    if (text.empty()) return add_null();
    add_text(text);
  }
  template <typename Integer>
  void add_number_or_null(const std::optional<Integer>& number) {
    if (!number) return add_null();
    add_number(*number);
  }

  // The cells that are added between open_list() and close_list() are a list's items. close_list() may also
  // be given a null cell or a closed list, which then takes all the cells after it as its items.
  size_t open_list() {
    cells_.push_back({0, 0, Cell::Kind::list});
    return cells_.size() - 1;
  }
  void close_list(size_t list) {
    cells_[list] = {0, static_cast<uint32_t>(cells_.size() - list - 1), Cell::Kind::list};
  }

  size_t size() const { return cells_.size(); }
  const Cell* first() const { return cells_.data(); }
  const Cell& of_column(size_t column) const {
    const Cell* cell = first();
    while (column-- > 0) cell = cell->next();
    return *cell;
  }
  std::string_view text_of(const Cell& cell) const {
    return cell.kind == Cell::Kind::text ? std::string_view{texts_.text().data() + cell.value, cell.size}
                                         : "";
  }
  size_t bytes() const { return cells_.size() * sizeof(uint64_t) + texts_.size(); }

 private:
  std::vector<Cell> cells_;
  TextBuffer texts_;
};

struct RowType {
  // Which of Row's members are valid in rows of this type.
  struct Has {
    bool time = false;
    bool duration = false;
    bool cpu = false;
    bool pid = false;
    bool task = false;  // The tid and the comm.

    bool operator==(const Has&) const = default;
  };
  enum class Kind { other, tracepoint, gap };

  std::string name;  // The name as a probe would spell it.
  Kind kind = Kind::other;
  Has has;
  std::vector<Column> columns;
  // How many of the first columns take their names from the traced code, and not from sonde.
  size_t fields = 0;

  // A tracepoint's name without its subsystem.
  std::string_view short_name() const {
    return std::string_view{name}.substr(kind == Kind::tracepoint ? name.find(':') + 1 : 0);
  }
  bool operator==(const RowType&) const = default;
};

struct Row {
  // A timeline takes a graph's calls in two parts, which keeps their nesting even where times are equal.
  enum class Part { whole, start, end };

  const RowType* type = nullptr;  // A type lives until the last row is added, and may be gone by finish().
  const Cells* cells = nullptr;
  std::optional<int64_t> time_ns;
  std::optional<int64_t> duration_ns;
  int32_t cpu = 0;
  std::optional<int32_t> pid;
  int32_t tid = 0;
  std::string_view comm;
  std::string_view label;  // The row's name on a timeline, if that is not its type's name.
  Part part = Part::whole;
  Coroutine coroutine;          // A timeline gives each coroutine a track within the process `pid`.
  std::optional<double> level;  // The value of the counter that `label` names, over the duration.
};

// add() reports no error. The first failure is kept, and finish() returns it.
class RowSink {
 public:
  RowSink() = default;
  RowSink(const RowSink&) = delete;
  RowSink& operator=(const RowSink&) = delete;
  virtual ~RowSink() = default;

  virtual bool is_timeline() const { return false; }
  virtual void add(const Row& row) = 0;
  virtual bool failed() const = 0;
  // Completes the output. The sink may add notes to `run`, which the caller shows to the user.
  virtual Result<void> finish(RunFacts& run) = 0;
};

// A recorded event whose format gives its fields types.
class TypedFields {
 public:
  // `arguments` applies only to a function's entry, and `result` only to its exit.
  enum class View { event, arguments, result };

  virtual std::vector<Column> columns(View view) const = 0;
  virtual void fill(View view, Cells& cells) const = 0;

 protected:
  ~TypedFields() = default;
};

// The type of the rows that mark where events were lost.
const RowType& gap_type();

}  // namespace sonde
