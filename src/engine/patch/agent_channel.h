// sonde's end of the socket in agent/shared/protocol.h.
#pragma once

#include <sys/socket.h>

#include <deque>
#include <map>
#include <optional>

#include "agent/shared/protocol.h"
#include "base/fd.h"

namespace sonde::patch {

struct Question {
  agent::Ask ask;
  uint32_t arena;
  uint32_t value;
  bool is_injected;
  uint64_t address;
  uint64_t base;
  uint32_t latest_load;
  std::string name;
  Fd file;
  ucred sender;
  uint64_t connection;
};

struct Answer {
  agent::Reply reply{};
  int file = -1;
};

// What the channel hands its questions to.
class AgentServer {
 public:
  // Returns nothing if there is to be no answer, or it is to be given later, by AgentChannel::reply().
  virtual std::optional<Answer> answer(Question& question) = 0;
  // A hold is the time that a process waits for sonde: from its first question until it disconnects.
  virtual void begin_hold(pid_t pid) = 0;
  virtual void end_hold(pid_t pid) = 0;

 protected:
  ~AgentServer() = default;
};

class AgentChannel {
 public:
  // Adds its descriptors to the epoll set `events`.
  static Result<AgentChannel> open(int events);

  // The value of SONDE_AGENT, without the descriptor's number.
  const std::string& credentials() const { return credentials_; }

  // What an injected agent knows sonde's answers by.
  uint64_t proof() const { return proof_; }

  // Listens in the process's network namespace too, if that is another.
  Result<void> listen_beside(pid_t pid);

  // Serves a descriptor that has become readable; false if it is none of the channel's.
  bool serve(int descriptor, AgentServer& server);

  // Sends an answer that was put off. Nothing happens if the process has gone.
  void reply(uint64_t connection, const Answer& answer) const;

  // From here on, agents find sonde gone and carry on alone.
  void close();

 private:
  struct Connection {
    Fd socket;
    uint64_t number;  // Unlike a descriptor, a number is never used again.
    std::optional<pid_t> held;
  };

  AgentChannel() = default;
  Result<void> listen(Fd socket);
  void accept(std::vector<Fd>::iterator listener);
  void send_answer(int socket, Answer answer) const;
  bool exchange(Connection& connection, AgentServer& server) const;

  int events_ = -1;
  std::vector<Fd> listeners_;
  std::string credentials_;
  uint64_t proof_ = 0;
  std::map<int, Connection> connections_;
  uint64_t connections_made_ = 0;
  std::deque<int> unauthenticated_;  // The connections that have not yet given the token, the oldest first.
};

// Adds a descriptor to an epoll set, to be reported by its number when it is readable.
bool watch_for_input(int events, const Fd& file);

}  // namespace sonde::patch
