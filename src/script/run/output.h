// Where a script prints.
#pragma once

#include "base/files/sink.h"
#include "script/compile/tree.h"

namespace sonde::script {

class Output {
 public:
  // The output goes to standard output if `path` is empty.
  static Result<std::unique_ptr<Output>> open(const std::string& path, const Program& program);

  TextBuffer& text() { return text_; }
  // On a terminal, escapes what has been put since `start`, so that traced data cannot control it. Control
  // sequences that the script itself spells out are let through.
  void guard(size_t start) {
    if (is_terminal_) escape(start);
  }
  void flush_if_long() {
    if (text_.size() >= kBlockSize) flush();
  }
  void flush();
  bool failed() const { return sink_->failed(); }
  // Continues the output in PATH.1, then PATH.2 and so on.
  Result<void> switch_file();
  Result<void> finish();

 private:
  static constexpr size_t kBlockSize = 128 << 10;

  void escape(size_t start);

  std::string path_;
  size_t files_ = 0;
  std::unique_ptr<Sink> sink_;
  TextBuffer text_;
  bool is_terminal_ = false;
  std::set<std::string, std::greater<>> own_controls_;
};

}  // namespace sonde::script
