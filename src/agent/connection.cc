#include "agent/connection.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>

#include "agent/text.h"

namespace sonde::agent {
namespace {

struct FileMessage {
  alignas(cmsghdr) char header[sizeof(cmsghdr)];
  int file;
  int padding;

  cmsghdr& control() { return *reinterpret_cast<cmsghdr*>(header); }
};
static_assert(sizeof(FileMessage) == CMSG_SPACE(sizeof(int)));

template <typename... Args>
long uninterrupted(long number, Args... args) {
  long result = 0;
  do {
    result = sys(number, args...);
  } while (result == -EINTR);
  return result;
}

}  // namespace

bool Connection::connect() {
  socket_.reset(sys(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  sockaddr_un address{AF_UNIX, {}};
  TextBuffer name{address.sun_path + 1, sizeof address.sun_path - 1};
  name.add(kSocketPrefix).add(process.credentials.address, sizeof process.credentials.address);
  const size_t size = offsetof(sockaddr_un, sun_path) + 1 + name.size();
  if (uninterrupted(SYS_connect, socket_.get(), &address, size) == 0) {
    // Once sonde is gone anyone can take its address, and a plan is code that the agent would run.
    ucred peer{};
    socklen_t length = sizeof peer;
    sys(SYS_getsockopt, socket_.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length);
    if (peer.uid == 0 || peer.uid == sys(SYS_geteuid) || peer.uid == sys(SYS_getuid)) return true;
  }
  socket_.reset(-1);
  return false;
}

bool Connection::ask(Ask what, uint32_t value, const char* name, const File& file, Reply& reply,
                     File& received) {
  if (!socket_ && !connect()) return false;
  Request request{{}, what, process.arena_number, value, {}};
  __builtin_memcpy(request.token, process.credentials.token, sizeof request.token);
  TextBuffer{request.name, sizeof request.name}.add(name);

  FileMessage attached{{}, file.get(), 0};
  attached.control() = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  iovec body{&request, sizeof request};
  msghdr message{nullptr, 0, &body, 1, &attached, file ? sizeof attached : 0, 0};
  if (uninterrupted(SYS_sendmsg, socket_.get(), &message, MSG_NOSIGNAL) != sizeof request) return false;

  body = {&reply, sizeof reply};
  message.msg_controllen = sizeof attached;
  if (uninterrupted(SYS_recvmsg, socket_.get(), &message, MSG_CMSG_CLOEXEC) != sizeof reply) return false;
  received.reset(message.msg_controllen >= CMSG_LEN(sizeof(int)) ? attached.file : -1);
  return reply.size == 0 || static_cast<bool>(received);
}

}  // namespace sonde::agent
