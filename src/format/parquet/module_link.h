// sonde's end of the Parquet module, which is a process of its own.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>

#include "base/fd.h"
#include "format/parquet/wire.h"

namespace sonde::parquet_file {

// Yields the module's path, or an error that says what to install.
Result<std::string> find_module();

class ModuleLink {
 public:
  // A receiver takes the next bytes of a table's file.
  using Receiver = std::function<Result<void>(uint32_t table, std::string_view bytes)>;
  static Result<std::unique_ptr<ModuleLink>> start(const std::string& path, Receiver receive);

  ModuleLink(const ModuleLink&) = delete;
  ModuleLink& operator=(const ModuleLink&) = delete;
  ~ModuleLink();

  // Sends part of the stream of messages. It receives meanwhile, so that neither side waits on a full socket.
  Result<void> send(std::string_view bytes);
  // Call this after the last message. It receives the rest, and waits for the module to end.
  Result<void> finish();

 private:
  ModuleLink(std::string path, Receiver receive) : path_(std::move(path)), receive_(std::move(receive)) {}

  // Yields false at the end of the module's output.
  Result<bool> receive_some();

  std::string path_;
  Receiver receive_;
  pid_t process_ = 0;
  Fd socket_;
  std::string inbox_;
  parquet_wire::Head coming_{};  // The message being received. Its size counts the bytes still to come.
  std::string failure_;
};

}  // namespace sonde::parquet_file
