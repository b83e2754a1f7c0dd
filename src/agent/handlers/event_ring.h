// The ring by which all of a run's processes send events to sonde.
#pragma once

#include "agent/system/connection.h"
#include "ir/core/ring.h"

namespace sonde::agent {

extern ir::Ring event_ring;

// Maps the ring, which is `size` bytes of the file after a page of header.
bool open_event_ring(const File& file, size_t size);

// As ir::Ring::draft().
ir::Ring::Draft draft_event(const int64_t* words, size_t count);

// Waits until sonde has read some more. Returns false if it does not, so a stopped sonde holds the program up
// once.
bool await_reader_of_ring();

// Sends an event, waiting for room for as long as sonde keeps reading.
bool send_event(const int64_t* words, size_t count);

}  // namespace sonde::agent
