#include "syscall/descriptors.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/stat.h>

#include <vector>

#include "model/events/values.h"

namespace sonde::decode {
namespace {

constexpr int64_t kPidFileSystem = 0x50494446;

std::string endpoint(int64_t family, const int64_t* address, int64_t port) {
  char text[INET6_ADDRSTRLEN] = "";
  ::inet_ntop(static_cast<int>(family), address, text, sizeof text);
  return family == AF_INET ? fmt::format("{}:{}", text, port) : fmt::format("[{}]:{}", text, port);
}

std::string describe_unix_socket(const chunk::SocketFacts& socket, int64_t inode, std::string_view path) {
  Values text;
  text.put(fmt::format("UNIX{}:[{}", socket.type == SOCK_STREAM ? "-STREAM" : "", inode));
  if (socket.peer != 0) text.put(fmt::format("->{}", socket.peer));
  if (!path.empty()) {
    text.put(path.front() == '\0' ? ",@" : ",");
    text.quoted(path.front() == '\0' ? path.substr(1) : path.substr(0, path.find('\0')), false);
  }
  return fmt::format("{}]", text.text());
}

std::string describe_socket(const chunk::SocketFacts& socket, int64_t inode, std::string_view path) {
  if (socket.family == AF_UNIX) return describe_unix_socket(socket, inode, path);
  if (socket.family == AF_NETLINK) return fmt::format("NETLINK:[{}]", inode);
  if (socket.family == AF_PACKET) return fmt::format("PACKET:[{}]", inode);
  if (socket.family != AF_INET && socket.family != AF_INET6) return fmt::format("socket:[{}]", inode);
  std::string_view protocol = "IP";
  if (socket.protocol == IPPROTO_TCP) protocol = "TCP";
  if (socket.protocol == IPPROTO_UDP) protocol = "UDP";
  if (socket.type == SOCK_RAW) protocol = "RAW";
  std::string ends = socket.local_port == 0 ? std::to_string(inode)
                                            : endpoint(socket.family, socket.local, socket.local_port);
  if (socket.remote_port != 0 && socket.local_port != 0)
    ends += "->" + endpoint(socket.family, socket.remote, socket.remote_port);
  return fmt::format("{}{}:[{}]", protocol, socket.family == AF_INET6 ? "v6" : "", ends);
}

// The kernel's name for a file that lies in no folder, such as a pipe.
std::optional<std::string> name_without_path(const chunk::FileFacts& file, std::string_view name) {
  switch (file.file_system) {
    case PIPEFS_MAGIC: return fmt::format("pipe:[{}]", file.inode);
    case SOCKFS_MAGIC: return fmt::format("socket:[{}]", file.inode);
    case NSFS_MAGIC: return fmt::format("namespace:[{}]", file.inode);
    case ANON_INODE_FS_MAGIC: return fmt::format("anon_inode:{}", name);
    case kPidFileSystem: return "anon_inode:[pidfd]";
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<Descriptor> find_descriptor(Snapshot snapshot, int32_t number, bool in_detail) {
  std::optional<Chunk> next = snapshot.take();
  while (next && next->key != descriptor_key(number)) next = snapshot.take();
  if (!next) return std::nullopt;
  const auto file = next->as<chunk::FileFacts>();
  std::optional<chunk::SocketFacts> socket;
  std::optional<int64_t> end;
  std::vector<std::string_view> names;
  while (!end && (next = snapshot.take()) && next->key >= chunk::kSocket && next->key <= chunk::kPathEnd) {
    if (next->key == chunk::kSocket) socket = next->as<chunk::SocketFacts>();
    if (next->key == chunk::kComponent) names.push_back(next->bytes.value_or("?"));
    if (next->key == chunk::kPathEnd) end = next->as<int64_t>();
  }
  const std::string_view last = names.empty() ? "" : names.front();
  if (socket && in_detail) return Descriptor{describe_socket(*socket, file.inode, last), true};
  if (std::optional<std::string> name =
          end != chunk::kAsLinked || socket ? name_without_path(file, last) : std::nullopt)
    return Descriptor{*std::move(name)};

  Descriptor found{end ? "" : "...", false, file.is_deleted != 0 || end == chunk::kUnattached};
  for (size_t i = names.size(); i-- > 0;)
    found.text.append(end == chunk::kAsLinked ? "" : "/").append(names[i]);
  if (found.text.empty()) found.text.push_back('/');
  if (in_detail && (S_ISCHR(file.mode) || S_ISBLK(file.mode)))
    found.device = fmt::format("<{} {}:{}>", S_ISCHR(file.mode) ? "char" : "block", file.major, file.minor);
  return found;
}

}  // namespace sonde::decode
