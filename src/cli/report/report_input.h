// Finding the file that `sonde report` is to read, and telling what it is.
#pragma once

#include "base/fd.h"
#include "model/stacks/stacks.h"

namespace sonde {

struct ReportInput {
  // A gzipped file is of the kind that it expands to, but for pprof, whose reader expands it.
  enum class Kind { trace_dat, perf_data, perf_text, text, gzip, other };

  // "-" is standard input. Fails for files that users may well offer and that report does not read.
  static Result<ReportInput> open(const std::string& path);

  std::string name() const;  // Without its folder. Empty for standard input.
  Error unreadable(std::string_view why) const;
  bool is_at(const std::string& other_path) const;
  bool has_samples() const { return kind == Kind::perf_data || kind == Kind::perf_text; }
  // Saved text of ftrace's may have any bytes.
  bool may_be_trace_text() const { return kind == Kind::text || kind == Kind::other; }

  // Of a file that is no recording: folded stacks or pprof. `events` choose among a pprof file's types of
  // value.
  Result<std::variant<Stacks, Profile>> read_totals(const std::vector<std::string>& events) const;

  std::string path;
  Fd file;
  uint64_t size = 0;
  Kind kind = Kind::other;
  Fd compressed;  // The file that was given, if `file` is its expansion.
};

// The newer of perf.data and trace.dat.
Result<std::string> default_recording();

}  // namespace sonde
