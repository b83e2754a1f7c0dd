// Saved text has no formats to give its events' fields types. So a first pass surveys all the values of each
// field, and its column gets a type that holds them all.
#pragma once

#include <map>

#include "model/events/event_log.h"
#include "model/rows/row.h"

namespace sonde {

class TextColumns {
 public:
  void survey(const LoggedEvent& event);

  // The last column is the event's whole text.
  std::vector<Column> columns(const LoggedEvent& event) const;
  void fill(const LoggedEvent& event, std::span<const Column> columns, Cells& cells);

 private:
  struct Seen {
    std::string name;
    bool has_text = false;
    bool has_negative = false;
    bool has_huge = false;
  };

  std::map<std::string, std::vector<Seen>, std::less<>> by_event_;
  TextBuffer text_;
};

}  // namespace sonde
