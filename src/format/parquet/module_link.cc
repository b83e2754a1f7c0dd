#include "format/parquet/module_link.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>

namespace sonde::parquet_file {

using parquet_wire::Head;

Result<std::string> find_module() {
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  const std::filesystem::path installed = folder.parent_path() / "libexec/sonde/sonde-parquet";
  for (const std::filesystem::path& path : {installed, folder / "sonde-parquet"}) {
    if (::access(path.c_str(), X_OK) == 0) return path.string();
  }
  return error(
      "Parquet output needs sonde's Parquet module, {}, which is not installed. It is built with Apache "
      "Arrow: "
      "install your distribution's libparquet-dev, or micromamba, mamba or conda so that ./dev can get "
      "libparquet from conda-forge; then run ./dev build parquet",
      installed.string());
}

Result<std::unique_ptr<ModuleLink>> ModuleLink::start(const std::string& path, Receiver receive) {
  std::unique_ptr<ModuleLink> link{new ModuleLink{path, std::move(receive)}};
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    return os_error(errno, "cannot run {}", path);
  link->socket_ = Fd{ends[0]};
  const Fd theirs{ends[1]};
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO})
    ::posix_spawn_file_actions_adddup2(&actions, theirs.get(), stream);
  // In a process group of its own, the module survives the Ctrl-C that ends a run. It ends with its input.
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  std::string program = path;
  std::string version = parquet_wire::kVersion;
  char* words[] = {program.data(), version.data(), nullptr};
  const int code = ::posix_spawn(&link->process_, path.c_str(), &actions, &attributes, words, environ);
  ::posix_spawn_file_actions_destroy(&actions);
  ::posix_spawnattr_destroy(&attributes);
  if (code == 0) return link;
  link->process_ = 0;
  return os_error(code, "cannot run {}", path);
}

ModuleLink::~ModuleLink() {
  if (process_ == 0) return;
  ::kill(process_, SIGKILL);
  ::waitpid(process_, nullptr, 0);
}

Result<bool> ModuleLink::receive_some() {
  std::array<char, 1 << 16> block;
  const ssize_t got = ::read(socket_.get(), block.data(), block.size());
  if (got <= 0) return got < 0 && errno == EINTR;
  for (std::string_view rest{block.data(), static_cast<size_t>(got)}; !rest.empty();) {
    const std::string_view part =
        rest.substr(0, coming_.size != 0 ? coming_.size : sizeof(Head) - inbox_.size());
    rest.remove_prefix(part.size());
    if (coming_.size == 0) {
      inbox_ += part;
      if (inbox_.size() == sizeof(Head)) {
        std::memcpy(&coming_, inbox_.data(), sizeof(Head));
        inbox_.clear();
      }
      continue;
    }
    coming_.size -= part.size();
    if (coming_.message == parquet_wire::Message::output)
      TRY(receive_(coming_.table, part));
    else
      failure_ += part;
  }
  return true;
}

Result<void> ModuleLink::send(std::string_view bytes) {
  while (!bytes.empty()) {
    pollfd ready{socket_.get(), POLLIN | POLLOUT, 0};
    ::poll(&ready, 1, -1);
    if ((ready.revents & (POLLIN | POLLHUP | POLLERR)) != 0 && !TRY(receive_some())) {
      TRY(finish());
      return error("the Parquet module {} ended early", path_);
    }
    const ssize_t sent = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    bytes.remove_prefix(static_cast<size_t>(std::max<ssize_t>(sent, 0)));
  }
  return {};
}

Result<void> ModuleLink::finish() {
  while (TRY(receive_some())) {
  }
  int status = -1;
  ::waitpid(std::exchange(process_, 0), &status, 0);
  if (status == 0 || (status == -1 && failure_.empty() && errno == ECHILD)) return {};
  std::string why = failure_;
  if (why.empty() && WIFSIGNALED(status)) why = ::strsignal(WTERMSIG(status));
  if (why.empty())
    why =
        "it cannot be loaded; this user must be able to read Apache Arrow's libraries, and if they have "
        "changed, build sonde again";
  return error("the Parquet module {} failed: {}", path_, why);
}

}  // namespace sonde::parquet_file
