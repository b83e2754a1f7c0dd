// The events of a trace.dat or of saved text as rows.
#pragma once

#include <deque>

#include "model/graph/call_nester.h"
#include "model/rows/graph_rows.h"
#include "model/rows/text_columns.h"

namespace sonde {

class LogRows {
 public:
  // `text` must have surveyed the events that have no format.
  LogRows(RowSink& sink, TextColumns text);

  // With `by_function`, each kernel function is a row type, with a row for each call and a column for each
  // argument.
  void add(const LoggedEvent& event, bool by_function);
  void add_gap(const LoggedEvent& event);
  // Passes on the rows that are still held back.
  void finish();

 private:
  // ftrace logs a stack trace as a separate event after its owner, so each row is held back for a while.
  struct Held {
    Row row;
    Cells cells;
    std::string comm;
    size_t stack = 0;  // The index of the cell that the stack goes in.
  };
  struct Call {
    Held held;
    uint32_t depth = 0;
  };

  const RowType& type_of(const LoggedEvent& event);
  const RowType& call_type_of(const LoggedEvent& event);
  Held& hold();
  static void begin(Held& held, const RowType& type, const LoggedEvent& event);
  void release(Held& held);
  void add_function(const LoggedEvent& event, Cells& cells);
  void add_frames(const LoggedEvent& event, Held& held);
  void add_call(const LoggedEvent& event);
  void end_call(Held& call, const LoggedEvent* exit);

  RowSink& sink_;
  TextColumns text_;
  GraphRows graph_{sink_};
  CallNester nester_{graph_, true};
  std::deque<RowType> types_;
  std::vector<const RowType*> by_kind_;
  std::map<std::string, const RowType*, std::less<>> by_function_name_;
  std::vector<Held> held_;  // A ring, in which row N is at N % size().
  uint64_t rows_ = 0;
  std::vector<uint64_t> latest_;                // By CPU: one more than the number of its last row.
  std::map<int64_t, std::vector<Call>> calls_;  // By thread.
  TextBuffer scratch_;
};

}  // namespace sonde
