#pragma once

#include "agent/process.h"

namespace sonde::agent {

// Closes its descriptor.
class File {
 public:
  explicit File(long result = -1) : number_(static_cast<int>(result)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { reset(-1); }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  void reset(long result) {
    if (number_ >= 0) sys(SYS_close, number_);
    number_ = static_cast<int>(result);
  }

 private:
  int number_;
};

// A conversation with sonde. It connects at the first question; if sonde is gone, every one fails.
class Connection {
 public:
  // Sends `file` along if it is open, and leaves any file that comes back in `received`.
  bool ask(Ask what, uint32_t value, const char* name, const File& file, Reply& reply, File& received);

 private:
  bool connect();

  File socket_;
};

}  // namespace sonde::agent
