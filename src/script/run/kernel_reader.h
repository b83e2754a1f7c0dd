// Reads the kernel's memory for handlers that run in sonde, by calling a small handler in the kernel.
#pragma once

#include <string>

#include "script/lower/backend.h"

namespace sonde::script {

class KernelReader {
 public:
  // The back end must run its handlers in the kernel, and outlive the reader.
  static Result<KernelReader> create(Backend& kernel, size_t longest_text);

  // Returns the address of the task_struct of sonde's own thread.
  int64_t task() const;
  // These return nothing if the memory cannot be read.
  std::optional<int64_t> number(int64_t address, size_t size) const;
  std::optional<std::string> text(int64_t address) const;

 private:
  bool ask(int64_t address, int64_t size) const;
  int64_t answer(uint32_t word) const { return kernel_->read_words(answers_, word, 1).front(); }

  Backend* kernel_ = nullptr;
  ir::Table answers_;
  Backend::Callable handler_;
};

}  // namespace sonde::script
