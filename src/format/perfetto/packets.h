// Perfetto's protobuf trace: tracks, and the slices, instants and counter values on them.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>
#include <protozero/pbf_writer.hpp>

#include "base/files/sink.h"
#include "model/rows/row.h"

namespace sonde::perfetto {

using Track = uint64_t;

class Packets {
 public:
  explicit Packets(Sink& out) : out_(out) {}

  Track new_track() { return ++tracks_; }
  // A track may be described again, which renames it.
  void describe_process(Track track, int32_t pid, std::string_view name);
  void describe_thread(Track track, int32_t pid, int32_t tid, std::string_view name);
  enum class Holds { slices, counts };
  // A track without a parent has zero for `parent`.
  void describe_track(Track track, Track parent, std::string_view name, Holds holds = Holds::slices);

  // The values are those of Perfetto's TrackEvent.Type.
  enum class Mark { begin = 1, end = 2, instant = 3 };
  // The row, if there is one, gives the arguments.
  void mark(Track track, Mark what, int64_t time_ns, std::string_view name, const Row* row = nullptr);
  void count(Track track, int64_t time_ns, double value);

 private:
  using Message = protozero::pbf_writer;

  template <typename Fill>
  void write_packet(Fill fill);
  template <typename Fill>
  void write_descriptor(Track track, Fill fill);
  // Perfetto lets a text be sent once and then referred to by number. This yields the number, and queues the
  // text for the current packet if it is new. To bound memory, all texts are forgotten now and then.
  uint64_t intern(uint32_t table, std::string_view text);
  void add_value(Message& annotation, ColumnType type, const Cells& cells, const Cell& cell);
  void add_arguments(Message& event, const Row& row);

  Sink& out_;
  Track tracks_ = 0;
  std::map<uint32_t, absl::flat_hash_map<std::string, uint64_t>> interned_;  // By the field of InternedData.
  size_t interned_bytes_ = 0;
  bool is_fresh_ = true;  // The reader has no interned texts, or is to forget them.
  std::string new_texts_;
  std::string packet_;
};

}  // namespace sonde::perfetto
