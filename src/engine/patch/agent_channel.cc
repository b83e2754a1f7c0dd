#include "engine/patch/agent_channel.h"

#include <sys/epoll.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "base/random.h"
#include "base/text.h"
#include "target/namespaces.h"

namespace sonde::patch {
namespace {

constexpr size_t kAddressSize = sizeof(agent::Credentials::address);
constexpr size_t kTokenSize = sizeof(agent::Credentials::token);
constexpr int kListenerType = SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK;
// Anyone can connect, and must not use up sonde's descriptors by staying silent.
constexpr size_t kMostUnauthenticated = 512;

// A message with room for one descriptor.
struct Envelope {
  Envelope(void* body, size_t size) : part{body, size} {}
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;

  iovec part;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{nullptr, 0, &part, 1, control.data(), CMSG_LEN(sizeof(int)), 0};
};

}  // namespace

bool watch_for_input(int events, const Fd& file) {
  epoll_event event{EPOLLIN, {.fd = file.get()}};
  return ::epoll_ctl(events, EPOLL_CTL_ADD, file.get(), &event) == 0;
}

Result<AgentChannel> AgentChannel::open(int events) {
  AgentChannel channel;
  channel.events_ = events;
  channel.credentials_ = random_hex(sizeof(agent::Credentials) / 2);
  channel.proof_ = parse_number(random_hex(sizeof channel.proof_), 16).value_or(0);
  TRY(channel.listen(Fd{::socket(AF_UNIX, kListenerType, 0)}));
  return channel;
}

Result<void> AgentChannel::listen(Fd socket) {
  const std::string name = agent::kSocketPrefix + credentials_.substr(0, kAddressSize);
  sockaddr_un address{AF_UNIX, {}};
  name.copy(address.sun_path + 1, name.size());
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
  if (!socket || ::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0 || !watch_for_input(events_, socket)) {
    return os_error(errno, "cannot open a socket for the target to reach sonde by");
  }
  listeners_.push_back(std::move(socket));
  return {};
}

// The address is taken if another process of the run is in the same namespace.
Result<void> AgentChannel::listen_beside(pid_t pid) {
  if (shares_namespace(pid, "net")) return {};
  const Result<void> listening = listen(TRY(socket_in_network_of(pid, kListenerType)));
  return listening || listening.error().os_code == EADDRINUSE ? Result<void>{} : listening;
}

void AgentChannel::send_answer(int socket, Answer answer) const {
  answer.reply.proof = proof_;
  Envelope out{&answer.reply, sizeof answer.reply};
  cmsghdr* attached = CMSG_FIRSTHDR(&out.header);
  *attached = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(attached), &answer.file, sizeof answer.file);
  if (answer.file < 0) out.header.msg_controllen = 0;
  // The process must not wait for ever for an answer that could not be sent.
  if (::sendmsg(socket, &out.header, MSG_NOSIGNAL) != sizeof answer.reply) ::shutdown(socket, SHUT_RDWR);
}

void AgentChannel::accept(std::vector<Fd>::iterator listener) {
  Fd connection{::accept4(listener->get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)};
  // When sonde is out of descriptors, closing the listener lets the target go on. Left queued, it would hang.
  if (!connection && (errno == EMFILE || errno == ENFILE)) listeners_.erase(listener);
  if (!connection || !watch_for_input(events_, connection)) return;
  const int descriptor = unauthenticated_.emplace_back(connection.get());
  connections_[descriptor] = {std::move(connection), connections_made_++};
  if (unauthenticated_.size() <= kMostUnauthenticated) return;
  connections_.erase(unauthenticated_.front());
  unauthenticated_.pop_front();
}

bool AgentChannel::serve(int descriptor, AgentServer& server) {
  if (const auto listener = std::ranges::find(listeners_, descriptor, &Fd::get);
      listener != listeners_.end()) {
    accept(listener);
    return true;
  }
  if (!connections_.contains(descriptor)) return false;
  std::erase(unauthenticated_, descriptor);
  Connection& connection = connections_.at(descriptor);
  if (exchange(connection, server)) return true;
  if (connection.held) server.end_hold(*connection.held);
  connections_.erase(descriptor);
  return true;
}

bool AgentChannel::exchange(Connection& connection, AgentServer& server) const {
  const int socket = connection.socket.get();
  agent::Request request{};
  Envelope in{&request, sizeof request};
  const ssize_t size = ::recvmsg(socket, &in.header, MSG_CMSG_CLOEXEC);
  if (size < 0) return errno == EAGAIN || errno == EINTR;
  // The kernel drops a descriptor that it has no room for.
  if ((in.header.msg_flags & MSG_CTRUNC) != 0 && CMSG_FIRSTHDR(&in.header) == nullptr)
    note_if_out_of_descriptors(EMFILE);
  Question question{request.ask,
                    request.arena,
                    request.value,
                    request.is_injected != 0,
                    request.address,
                    request.base,
                    request.latest_load,
                    {request.name, ::strnlen(request.name, sizeof request.name)},
                    {},
                    {},
                    connection.number};
  if (const cmsghdr* attached = CMSG_FIRSTHDR(&in.header);
      attached != nullptr && attached->cmsg_type == SCM_RIGHTS) {
    int file = -1;
    std::memcpy(&file, CMSG_DATA(attached), sizeof file);
    question.file = Fd{file};
  }
  socklen_t length = sizeof question.sender;
  if (size != sizeof request ||
      std::string_view{request.token, kTokenSize} != credentials_.substr(kAddressSize) ||
      ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &question.sender, &length) != 0) {
    return false;
  }

  if (!connection.held) {
    connection.held = question.sender.pid;
    server.begin_hold(question.sender.pid);
  }
  if (const std::optional<Answer> answer = server.answer(question)) send_answer(socket, *answer);
  return true;
}

void AgentChannel::reply(uint64_t number, const Answer& answer) const {
  for (const auto& [descriptor, connection] : connections_) {
    if (connection.number == number) send_answer(descriptor, answer);
  }
}

void AgentChannel::close() {
  listeners_.clear();
  connections_.clear();
  unauthenticated_.clear();
}

}  // namespace sonde::patch
