#include "engine/ptrace/descriptors.h"

#include <linux/magic.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/in.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "syscall/descriptors.h"
#include "target/process.h"

namespace sonde::ptrace {
namespace {

template <typename T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Yields zero if the socket has no peer.
int64_t peer_of_unix_socket(ino_t inode) {
  struct {
    nlmsghdr header{sizeof(nlmsghdr) + sizeof(unix_diag_req), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST};
    unix_diag_req body;
  } const request{.body = {AF_UNIX, 0, 0, ~0U, static_cast<uint32_t>(inode), UDIAG_SHOW_PEER, {~0U, ~0U}}};
  struct {
    nlmsghdr header;
    unix_diag_msg body;
    rtattr attribute;
    uint32_t peer;
  } reply{};
  const Fd kernel{::socket(AF_NETLINK, SOCK_DGRAM, NETLINK_SOCK_DIAG)};
  const bool is_answered = ::send(kernel.get(), &request, sizeof request, 0) > 0 &&
                           ::recv(kernel.get(), &reply, sizeof reply, 0) == sizeof reply;
  return is_answered && reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY &&
                 reply.attribute.rta_type == UNIX_DIAG_PEER
             ? reply.peer
             : 0;
}

void take_end(const sockaddr_storage& address, int64_t& port, int64_t* host) {
  const Chunk whole{0, bytes_of(address)};
  const auto four = whole.as<sockaddr_in>();
  const auto six = whole.as<sockaddr_in6>();
  port = ntohs(four.sin_port);
  if (address.ss_family == AF_INET6) {
    std::memcpy(host, &six.sin6_addr, sizeof six.sin6_addr);
  } else {
    std::memcpy(host, &four.sin_addr, sizeof four.sin_addr);
  }
}

// The socket is examined through a copy of its descriptor. The thread is stopped, so that copy is not the
// last to be closed.
void add_socket(std::vector<int64_t>& record, pid_t pid, int32_t number, ino_t inode) {
  const Fd socket{static_cast<int>(::syscall(SYS_pidfd_getfd, watch_process(pid).get(), number, 0))};
  if (!socket) return;
  const auto option = [&](int name) {
    int value = 0;
    socklen_t size = sizeof value;
    ::getsockopt(socket.get(), SOL_SOCKET, name, &value, &size);
    return value;
  };
  chunk::SocketFacts facts{option(SO_DOMAIN), option(SO_TYPE), option(SO_PROTOCOL)};
  sockaddr_storage local{};
  sockaddr_storage remote{};
  socklen_t local_size = sizeof local;
  socklen_t remote_size = sizeof remote;
  ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&local), &local_size);
  ::getpeername(socket.get(), reinterpret_cast<sockaddr*>(&remote), &remote_size);
  take_end(local, facts.local_port, facts.local);
  take_end(remote, facts.remote_port, facts.remote);
  if (facts.family == AF_UNIX) facts.peer = peer_of_unix_socket(inode);
  append_chunk(record, chunk::kSocket, bytes_of(facts));
  if (facts.family == AF_UNIX && local_size > offsetof(sockaddr_un, sun_path))
    append_chunk(record, chunk::kComponent,
                 bytes_of(local).substr(0, local_size).substr(offsetof(sockaddr_un, sun_path)));
}

}  // namespace

void append_chunk(std::vector<int64_t>& record, int64_t key, std::string_view bytes) {
  record.insert(record.end(), {key, std::ssize(bytes)});
  const size_t start = record.size();
  record.resize(start + (bytes.size() + 7) / 8);
  bytes.copy(reinterpret_cast<char*>(record.data() + start), bytes.size());
}

void add_descriptor(std::vector<int64_t>& record, pid_t pid, pid_t tid, int32_t number) {
  constexpr std::string_view kDeleted = " (deleted)";
  const std::string link = proc_folder(tid) + (number == AT_FDCWD ? "/cwd" : fmt::format("/fd/{}", number));
  std::error_code failure;
  std::string path = std::filesystem::read_symlink(link, failure);
  // Asking a remote file system could hang on it.
  struct statx status {};
  if (failure || ::statx(AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &status) != 0)
    return;
  const bool is_socket = path.starts_with("socket:");
  const bool is_deleted = path.ends_with(kDeleted);
  if (is_deleted) path.resize(path.size() - kDeleted.size());
  append_chunk(record, decode::descriptor_key(number),
               bytes_of(chunk::FileFacts{status.stx_mode, static_cast<int64_t>(status.stx_ino),
                                         is_socket ? SOCKFS_MAGIC : 0, status.stx_rdev_major,
                                         status.stx_rdev_minor, is_deleted}));
  if (is_socket) return add_socket(record, pid, number, status.stx_ino);
  append_chunk(record, chunk::kComponent, path);
  append_chunk(record, chunk::kPathEnd, bytes_of(chunk::kAsLinked));
}

}  // namespace sonde::ptrace
