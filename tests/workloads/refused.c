// Fails at a few things, and says so after each.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "workload.h"

// It connects to a loopback port that it has bound itself, and does not listen on.
static void be_refused(void) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  const int deaf = socket(AF_INET, SOCK_STREAM, 0);
  CHECK(bind(deaf, &address, size) == 0 && getsockname(deaf, &address, &size) == 0);
  struct pollfd caller = {socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), POLLOUT, 0};
  connect(caller.fd, &address, size);
  poll(&caller, 1, -1);
  int error = 0;
  size = sizeof error;
  CHECK(getsockopt(caller.fd, SOL_SOCKET, SO_ERROR, &error, &size) == 0 && error == ECONNREFUSED);
}

int main(void) {
  for (int round = 0; round < 20; round++) {
    CHECK(open("/missing.conf", O_RDONLY) < 0);
    fputs("cannot start\n", stderr);
  }
  be_refused();
  signal(SIGUSR1, SIG_IGN);
  siginfo_t info = {.si_signo = SIGUSR1, .si_errno = ENOENT, .si_code = SI_QUEUE};
  return syscall(SYS_rt_sigqueueinfo, getpid(), SIGUSR1, &info);
}
