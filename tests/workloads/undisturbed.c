// Makes the system calls that a signal would cut short, between calls that get it sampled, and checks that
// each does all that it should. It has no signals but those of its own timer.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <unistd.h>

#include "workload.h"

enum { kSize = 1 << 20, kRounds = 60 };

static char sent[kSize];
static int pipe_ends[2];
static int sockets[2];
static volatile sig_atomic_t alarms;

OUT_OF_LINE void tiny(void) { BARRIER(); }

static void be_busy(void) {
  for (int i = 0; i < 50000; ++i) tiny();
}

static void on_alarm(int number) { alarms = number; }

static void* receive(void* unused) {
  static char received[kSize];
  for (int round = 0; round < kRounds; ++round) {
    for (int part = 0; part < 3; ++part) {
      for (ssize_t done = 0, size = 0; done < kSize; done += size)
        CHECK((size = read(pipe_ends[0], received + done, kSize - done)) > 0);
      CHECK(memcmp(sent, received, kSize) == 0);
    }
    be_busy();
    CHECK(recv(sockets[0], received, kSize, MSG_WAITALL) == kSize && memcmp(sent, received, kSize) == 0);
    struct iovec halves[] = {{received, 1000}, {received + 1000, kSize - 1000}};
    struct msghdr message = {.msg_iov = halves, .msg_iovlen = 2};
    CHECK(recvmsg(sockets[0], &message, MSG_WAITALL) == kSize && memcmp(sent, received, kSize) == 0);
  }
  return unused;
}

static void transfer(int zeros) {
  static char room[4 * kSize];
  struct iovec parts[] = {
      {sent, 77}, {sent + 77, 0}, {sent + 77, kSize / 2}, {sent + 77 + kSize / 2, kSize / 2 - 77}};
  const struct msghdr message = {.msg_iov = parts, .msg_iovlen = 4};
  CHECK(write(pipe_ends[1], sent, kSize) == kSize);
  CHECK(writev(pipe_ends[1], parts, 4) == kSize);
  CHECK(pwritev2(pipe_ends[1], parts, 4, -1, 0) == kSize);
  CHECK(pread(zeros, room, sizeof room, 0) == sizeof room);
  CHECK(send(sockets[1], sent, kSize, 0) == kSize);
  CHECK(sendmsg(sockets[1], &message, 0) == kSize);
  CHECK(read(zeros, room, sizeof room) == sizeof room);
  CHECK(getrandom(room, kSize, 0) == kSize);
}

static void wait_briefly(int events) {
  sigset_t all;
  sigfillset(&all);
  const struct timespec moment = {0, 20000};
  struct epoll_event event;
  for (int i = 0; i < 10; ++i) {
    CHECK(epoll_pwait2(events, &event, 1, &moment, NULL) == 0);
    CHECK(sigtimedwait(&all, NULL, &moment) == -1 && errno == EAGAIN);
    CHECK(nanosleep(&moment, NULL) == 0);
  }
}

int main(void) {
  CHECK(getrandom(sent, kSize, 0) == kSize && pipe(pipe_ends) == 0 &&
        socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
  const int zeros = open("/dev/zero", O_RDONLY);
  const int events = epoll_create1(0);
  pthread_t receiver;
  CHECK(pthread_create(&receiver, NULL, receive, NULL) == 0);
  for (int round = 0; round < kRounds; ++round) {
    be_busy();
    transfer(zeros);
    wait_briefly(events);
  }
  pthread_join(receiver, NULL);

  // Its own profiling timer still works, and no other signal has come to wait.
  signal(SIGPROF, on_alarm);
  sigset_t others;
  sigfillset(&others);
  sigdelset(&others, SIGPROF);
  sigprocmask(SIG_BLOCK, &others, NULL);
  const struct itimerval once = {{0, 0}, {0, 50000}};
  CHECK(setitimer(ITIMER_PROF, &once, NULL) == 0);
  while (alarms == 0) be_busy();
  CHECK(sigpending(&others) == 0 && sigisemptyset(&others));
  puts("undisturbed");
}
