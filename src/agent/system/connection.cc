#include "agent/system/connection.h"

#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>

#include <cerrno>
#include <ctime>

#include "agent/system/text.h"

extern "C" const volatile uint32_t sonde_heartbeat;

namespace sonde::agent {
namespace {

struct FileMessage {
  alignas(cmsghdr) char header[sizeof(cmsghdr)];
  int file;
  int padding;

  cmsghdr& control() { return *reinterpret_cast<cmsghdr*>(header); }
};
static_assert(sizeof(FileMessage) == CMSG_SPACE(sizeof(int)));

// Measures for how long sonde's heartbeat has stood still.
class HeartbeatWatch {
 public:
  // Whether the heartbeat is unchanged since this process or a fork last gave up.
  static bool has_given_up() {
    return process.arena != nullptr && sonde_heartbeat != 0 &&
           process.header().unanswered_heartbeat == sonde_heartbeat;
  }

  // Call it after each wait. One wait counts for no more than its time-out, since Ctrl-Z stops the program
  // too.
  bool should_give_up() {
    constexpr int64_t kLongestWaitNs = int64_t{kHeartbeatMs} * 1'000'000;
    constexpr int64_t kPatienceNs = 1'000'000'000;
    timespec time{};
    const bool has_time = sys(SYS_clock_gettime, CLOCK_MONOTONIC, &time) == 0;
    const int64_t now = has_time ? time.tv_sec * 1'000'000'000 + time.tv_nsec : latest_ns_ + kLongestWaitNs;
    still_ns_ = heartbeat_ == sonde_heartbeat && heartbeat_ != 0
                    ? still_ns_ + smaller(now - latest_ns_, kLongestWaitNs)
                    : 0;
    latest_ns_ = now;
    heartbeat_ = sonde_heartbeat;
    if (still_ns_ < kPatienceNs) return false;
    if (process.arena != nullptr) process.header().unanswered_heartbeat = heartbeat_;
    return true;
  }

 private:
  uint32_t heartbeat_ = sonde_heartbeat;
  int64_t latest_ns_ = 0;
  int64_t still_ns_ = 0;
};

Request make_request(Ask what, uint32_t value, const char* name) {
  Request request{{}, what, process.arena_number, value, process.is_injected};
  __builtin_memcpy(request.token, process.credentials.token, sizeof request.token);
  TextBuffer{request.name, sizeof request.name}.add(name);
  return request;
}

}  // namespace

// Repeats a call that a signal or the socket's time-out has ended.
template <typename... Args>
long Connection::call(long number, Args... args) {
  for (HeartbeatWatch watch;;) {
    const long result = sys(number, args...);
    if (result == kForbidden) failure_ = AgentLoss::sandboxed;
    if (result != -EINTR && result != -EAGAIN) return result;
    if (!watch.should_give_up()) continue;
    failure_ = AgentLoss::unanswered;
    return result;
  }
}

bool Connection::connect() {
  socket_.reset(call(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (!socket_) return false;
  constexpr timeval kTimeOut{0, suseconds_t{kHeartbeatMs} * 1000};
  sys(SYS_setsockopt, socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &kTimeOut, sizeof kTimeOut);
  sys(SYS_setsockopt, socket_.get(), SOL_SOCKET, SO_SNDTIMEO, &kTimeOut, sizeof kTimeOut);
  sockaddr_un address{AF_UNIX, {}};
  TextBuffer name{address.sun_path + 1, sizeof address.sun_path - 1};
  name.add(kSocketPrefix).add(process.credentials.address, sizeof process.credentials.address);
  const size_t size = offsetof(sockaddr_un, sun_path) + 1 + name.size();
  // Once sonde is gone anyone can take its address, and a plan is code that the agent would run.
  ucred peer{};
  socklen_t length = sizeof peer;
  if (call(SYS_connect, socket_.get(), &address, size) == 0 &&
      call(SYS_getsockopt, socket_.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
      (process.is_injected || peer.uid == 0 || peer.uid == call(SYS_geteuid) || peer.uid == call(SYS_getuid)))
    return true;
  socket_.reset(-1);
  return false;
}

bool Connection::send(const Request& request, const File& file) {
  FileMessage attached{{}, file.get(), 0};
  attached.control() = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  iovec body{const_cast<Request*>(&request), sizeof request};
  const msghdr message{nullptr, 0, &body, 1, &attached, file ? sizeof attached : 0, 0};
  return call(SYS_sendmsg, socket_.get(), &message, MSG_NOSIGNAL) == sizeof request;
}

bool Connection::ask(Ask what, uint32_t value, const char* name, const File& file, Reply& reply,
                     File& received) {
  return exchange(make_request(what, value, name), file, reply, received);
}

bool Connection::ask_for_plan(const ObjectPlace& place, const char* name, const File& file, Reply& reply,
                              File& received) {
  Request request = make_request(Ask::plan, place.inside == 0, name);
  request.address = place.inside;
  request.base = place.base;
  request.latest_load = process.latest_load;
  if (!exchange(request, file, reply, received)) return false;
  if (reply.load != 0) process.latest_load = reply.load;
  return true;
}

bool Connection::exchange(const Request& request, const File& file, Reply& reply, File& received) {
  // After a time-out no more is asked, since a late answer would be taken for that of the next question.
  if (HeartbeatWatch::has_given_up()) failure_ = AgentLoss::unanswered;
  if (failure_ != AgentLoss::unreachable) return false;
  if ((!socket_ && !connect()) || !send(request, file)) return false;
  FileMessage attached{};
  iovec body{&reply, sizeof reply};
  msghdr message{nullptr, 0, &body, 1, &attached, sizeof attached, 0};
  if (call(SYS_recvmsg, socket_.get(), &message, MSG_CMSG_CLOEXEC) != sizeof reply) return false;
  received.reset(message.msg_controllen >= CMSG_LEN(sizeof(int)) ? attached.file : -1);
  if (process.is_injected && reply.proof != sonde_control.proof) return false;
  return reply.size == 0 || static_cast<bool>(received);
}

void Connection::tell_failure(InstallFault fault, const char* name) {
  if (socket_) send(make_request(Ask::failed, static_cast<uint32_t>(fault), name), File{});
}

}  // namespace sonde::agent
