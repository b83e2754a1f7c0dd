#include "target/control/traced_thread.h"

#include <gtest/gtest.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/fd.h"

namespace sonde {
namespace {

// The second thread of a child is seized, and then runs a new program. It does so without stopping, as when
// it is seized at the very end of its exec.
class ThreadAfterExec : public testing::Test {
 protected:
  void SetUp() override {
    std::array<int, 2> ends{};
    ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), 0);
    const Fd parent_end{ends[0]};
    pid = ::fork();
    if (pid == 0) std::thread{exec_when_told, ends[1]}.join();
    ::close(ends[1]);
    ASSERT_EQ(::read(parent_end.get(), &old_id, sizeof old_id), sizeof old_id);
    if (::ptrace(PTRACE_SEIZE, old_id, 0, 0) != 0) GTEST_SKIP() << "ptrace is refused here";
    char byte = 0;
    ASSERT_EQ(::write(parent_end.get(), &byte, 1), 1);
    ASSERT_EQ(::read(parent_end.get(), &byte, 1), 0);  // The exec has closed the other end.
  }

  void TearDown() override {
    ::kill(pid, SIGKILL);
    ::waitpid(pid, nullptr, __WALL);
  }

  static void stop(TracedThread& thread) {
    thread.interrupt();
    const Deadline limit = deadline_in(std::chrono::seconds{30});
    while (thread.poll() == TracedThread::State::running && !has_passed(limit)) ::usleep(1000);
  }

  pid_t pid = 0;
  pid_t old_id = 0;

 private:
  [[noreturn]] static void exec_when_told(int socket) {
    const pid_t id = ::gettid();
    char byte = 0;
    if (::write(socket, &id, sizeof id) > 0 && ::read(socket, &byte, 1) > 0)
      ::execlp("sleep", "sleep", "1000", nullptr);
    ::_exit(1);
  }
};

TEST_F(ThreadAfterExec, StopsUnderItsNewId) {
  TracedThread thread{pid, old_id};
  stop(thread);
  EXPECT_EQ(thread.state(), TracedThread::State::stopped);
  EXPECT_EQ(thread.id(), pid);
}

TEST_F(ThreadAfterExec, IsNotMistakenForTheFirstThreadOfTheOldProgram) {
  const TracedThread old_first{pid, pid};
  TracedThread thread{pid, old_id};
  stop(thread);
  EXPECT_EQ(old_first.state(), TracedThread::State::gone);
}

TEST_F(ThreadAfterExec, IsNotSaidToHaveAnotherTracer) {
  const Result<void> seized = seize(pid, pid);
  ASSERT_FALSE(seized);
  EXPECT_EQ(seized.error().os_code, EAGAIN);
}

}  // namespace
}  // namespace sonde
