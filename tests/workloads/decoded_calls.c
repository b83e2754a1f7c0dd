// Makes each system call whose arguments a tracer should decode, in the current folder, the same way every
// time. Each part is run by its name.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <pty.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

static char buffer[4096];

static void files(void) {
  struct stat status;
  struct statx extended;
  umask(022);
  mkdir("folder", 0755);
  mkdirat(AT_FDCWD, "folder/a \"b\"\n<c>\xff", 0700);
  const int folder = open("folder/a \"b\"\n<c>\xff", O_RDONLY | O_DIRECTORY);
  const int file = openat(folder, "file", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0640);
  write(file, "text\0001\t\\\"\x7f\x80 and a tail that is too long to show", 45);
  write(file, "", 0);
  write(file, (void*)8, 3);
  write(file, (void*)-4096, 3);
  pwrite(file, "at", 2, 50);
  struct iovec out[] = {{"one", 3}, {NULL, 0}, {"two", 3}};
  writev(file, out, 3);
  pwritev(file, out, 1, 60);
  lseek(file, -4, SEEK_END);
  read(file, buffer, 100);
  read(-1, buffer, 1);
  pread(file, buffer, 40, 0);
  struct iovec in[] = {{buffer, 2}, {buffer + 100, 100}, {buffer + 300, 5}};
  preadv(file, in, 3, 58);
  readv(file, in, 1);
  syscall(SYS_fstat, file, &status);
  syscall(SYS_stat, "/dev/null", &status);
  syscall(SYS_lstat, "missing", &status);
  fstatat(folder, "file", &status, AT_SYMLINK_NOFOLLOW);
  statx(folder, "file", AT_SYMLINK_NOFOLLOW, STATX_MODE | STATX_SIZE, &extended);
  access("folder", R_OK | X_OK);
  syscall(SYS_faccessat, folder, "file", F_OK);
  syscall(SYS_faccessat2, folder, "file", W_OK, AT_EACCESS);
  fchmod(file, 04755);
  syscall(SYS_fstat, file, &status);
  fchmodat(folder, "file", 0600, 0);
  chmod("folder", 0750);
  fchown(file, -1, -1);
  fchownat(folder, "file", -1, -1, AT_SYMLINK_NOFOLLOW);
  ftruncate(file, 10);
  truncate("missing", 0);
  fallocate(file, FALLOC_FL_KEEP_SIZE, 0, 4096);
  posix_fadvise(file, 0, 0, POSIX_FADV_SEQUENTIAL);
  fsync(file);
  fdatasync(file);
  flock(file, LOCK_EX | LOCK_NB);
  futimens(file, (struct timespec[]){{1000000000, 5}, {0, UTIME_OMIT}});
  getxattr("folder", "user.none", buffer, 10);
  symlink("folder", "link");
  symlinkat("nowhere", folder, "dangling");
  readlink("link", buffer, 100);
  readlinkat(folder, "dangling", buffer, 3);
  linkat(folder, "file", AT_FDCWD, "hard", 0);
  link("hard", "harder");
  rename("harder", "renamed");
  renameat2(AT_FDCWD, "renamed", AT_FDCWD, "hard", RENAME_NOREPLACE);
  mknodat(AT_FDCWD, "fifo", S_IFIFO | 0600, 0);
  syscall(SYS_getdents64, folder, buffer, sizeof buffer);
  getcwd(buffer, sizeof buffer);
  chdir(".");
  const int null = open("/dev/null", O_WRONLY | O_APPEND | O_NONBLOCK);
  sendfile(null, file, NULL, 5);
  dup2(dup(null), 20);
  dup3(file, 21, O_CLOEXEC);
  for (const char** name = (const char*[]){"link", "hard", "renamed", "fifo", NULL}; *name != NULL; ++name)
    unlink(*name);
  unlinkat(folder, "dangling", 0);
  unlinkat(folder, "file", 0);
  close(21);
  unlinkat(AT_FDCWD, "folder/a \"b\"\n<c>\xff", AT_REMOVEDIR);
  rmdir("folder");
  close(memfd_create("scratch", MFD_CLOEXEC));
}

static void controls(void) {
  int ends[2];
  int count = 1;
  struct termios modes;
  struct winsize size = {24, 80};
  pipe2(ends, O_CLOEXEC);
  fcntl(ends[0], F_GETFD);
  fcntl(ends[0], F_SETFD, 0);
  fcntl(ends[0], F_GETFD);
  fcntl(ends[1], F_GETFL);
  fcntl(ends[1], F_SETFL, O_NONBLOCK);
  fcntl(ends[1], F_DUPFD_CLOEXEC, 10);
  struct flock lock = {F_WRLCK, SEEK_SET, 1, 2};
  const int null = open("/dev/null", O_RDWR);
  fcntl(null, F_GETLK, &lock);
  ioctl(ends[0], FIONBIO, &count);
  ioctl(ends[0], FIONREAD, &count);
  ioctl(ends[0], FIOCLEX);
  ioctl(ends[0], TCGETS, &modes);
  ioctl(ends[0], _IOWR(0xee, 0x99, int), 0);
  const int terminal = open("/dev/ptmx", O_RDWR | O_NOCTTY);
  ioctl(terminal, TCGETS, &modes);
  ioctl(terminal, TIOCSWINSZ, &size);
  ioctl(terminal, TIOCGWINSZ, &size);
  inotify_add_watch(inotify_init1(IN_CLOEXEC), ".", IN_CREATE | IN_DELETE);
  syscall(1000, 1L, 2L, 3L, 4L, 5L, 6L);
}

static void waiting(void) {
  int ends[2];
  syscall(SYS_pipe, ends);
  struct pollfd polled[] = {{ends[0], POLLIN | POLLPRI}, {-1, POLLIN}, {ends[1], POLLOUT}};
  poll(polled, 2, 0);
  poll(polled, 3, -1);
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGUSR2);
  ppoll(polled, 3, NULL, &set);
  fd_set readable;
  fd_set writable;
  FD_ZERO(&readable);
  FD_ZERO(&writable);
  FD_SET(ends[0], &readable);
  FD_SET(ends[1], &writable);
  syscall(SYS_select, ends[1] + 1, &readable, &writable, NULL, NULL);
  select(0, NULL, NULL, NULL, &(struct timeval){0, 1});
  const int queue = epoll_create1(EPOLL_CLOEXEC);
  struct epoll_event events[4] = {{EPOLLOUT | EPOLLET, {.u64 = 7}}};
  epoll_ctl(queue, EPOLL_CTL_ADD, ends[1], events);
  epoll_wait(queue, events, 4, 10);
  epoll_pwait(queue, events, 4, 0, &set);
  epoll_ctl(queue, EPOLL_CTL_DEL, ends[1], NULL);
  close(eventfd(3, EFD_NONBLOCK));
  close(signalfd(-1, &set, SFD_CLOEXEC));
  struct itimerspec before;
  timerfd_settime(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), 0, &(struct itimerspec){{1, 2}, {300, 4}},
                  &before);
  struct timespec left;
  syscall(SYS_nanosleep, &(struct timespec){0, 1000}, &left);
  clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){1, 0}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
  alarm(0);
  int word = 0;
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1);
  syscall(SYS_futex, &word, FUTEX_WAIT, 0, &(struct timespec){0, 1});
  syscall(SYS_futex, &word, FUTEX_WAIT_BITSET_PRIVATE | FUTEX_CLOCK_REALTIME, 1, NULL, NULL,
          FUTEX_BITSET_MATCH_ANY);
}

static void sockets(void) {
  struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  struct sockaddr_storage other;
  socklen_t size = sizeof address;
  int value = 1;
  const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, IPPROTO_TCP);
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &value, sizeof value);
  bind(listener, (struct sockaddr*)&address, size);
  listen(listener, 5);
  getsockname(listener, (struct sockaddr*)&address, &size);
  const int client = socket(AF_INET, SOCK_STREAM, 0);
  setsockopt(client, SOL_TCP, TCP_NODELAY, &value, sizeof value);
  setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){1, 2}, sizeof(struct linger));
  connect(client, (struct sockaddr*)&address, size);
  size = sizeof other;
  const int server = accept4(listener, (struct sockaddr*)&other, &size, SOCK_CLOEXEC);
  getpeername(client, (struct sockaddr*)&other, &size);
  size = sizeof value;
  getsockopt(client, SOL_SOCKET, SO_ERROR, &value, &size);
  send(client, "hello", 5, MSG_NOSIGNAL);
  recv(server, buffer, 100, MSG_PEEK);
  shutdown(client, SHUT_WR);
  const int datagrams = socket(AF_INET, SOCK_DGRAM, 0);
  sendto(datagrams, "x", 1, 0, (struct sockaddr*)&address, sizeof address);
  const struct sockaddr_in6 six = {AF_INET6, htons(80), 0, IN6ADDR_LOOPBACK_INIT};
  connect(-1, (struct sockaddr*)&six, sizeof six);
  connect(-1, (struct sockaddr*)&(struct sockaddr_un){AF_UNIX, "missing"}, sizeof(struct sockaddr_un));
  connect(-1, (struct sockaddr*)&(struct sockaddr_un){AF_UNIX, "\0hidden"}, 9);

  int pair[2];
  socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
  union {
    struct cmsghdr header;
    int words[6];
  } control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
  control.words[4] = 99;
  struct iovec piece = {"message", 7};
  struct msghdr message = {NULL, 0, &piece, 1, &control, sizeof control};
  sendmsg(pair[0], &message, 0);
  message.msg_controllen = 0;
  sendmsg(pair[0], &message, MSG_DONTWAIT);
  piece = (struct iovec){buffer, 100};
  message.msg_name = &other;
  message.msg_namelen = sizeof other;
  recvmsg(pair[1], &message, 0);
}

static void on_signal(int number) {}

static void process(void) {
  char* memory = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  mprotect(memory, 4096, PROT_NONE);
  madvise(memory, 4096, MADV_DONTNEED);
  msync(memory, 4096, MS_ASYNC);
  munmap(mremap(memory, 4096, 65536, MREMAP_MAYMOVE), 65536);
  struct rlimit limit = {0, 0};
  setrlimit(RLIMIT_CORE, &limit);
  getrlimit(RLIMIT_NOFILE, &limit);
  getpriority(PRIO_PROCESS, 0);
  prctl(PR_SET_NAME, "renamed");
  prctl(PR_GET_NAME, buffer);
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  sched_yield();
  uname(&(struct utsname){0});
  uid_t ids[3];
  getresuid(ids, ids + 1, ids + 2);
  setuid(getuid());

  struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART | SA_ONSTACK};
  sigaddset(&action.sa_mask, SIGINT);
  sigaddset(&action.sa_mask, SIGRTMIN + 1);
  sigaction(SIGUSR1, &action, &action);
  sigaltstack(&(stack_t){malloc(65536), 0, 65536}, &(stack_t){0});
  sigset_t all;
  sigset_t none;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &none);
  kill(getpid(), SIGUSR1);
  sigpending(&all);
  sigsuspend(&none);
  raise(SIGUSR1);
  sigtimedwait(&all, &(siginfo_t){0}, &(struct timespec){0, 0});
  sigprocmask(SIG_SETMASK, &none, NULL);
  raise(SIGUSR1);
}

// The strings lie in pages that a forked child has not touched.
static const char far_strings[3][1 << 17] = {"/bin/sh", "-c", "exit 3"};

// The kernel clears the id that clone3 has stored once the thread ends, so that waits until clone3 has
// returned.
static volatile int may_end;
static void* do_nothing(void* unused) {
  while (!may_end) {
  }
  return unused;
}

static void children(void) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGCHLD);
  sigprocmask(SIG_BLOCK, &set, NULL);
  int status = 0;
  if (fork() == 0) execl(far_strings[0], far_strings[0], far_strings[1], far_strings[2], NULL);
  wait(&status);
  if (fork() == 0) _exit(open(far_strings[2], O_RDONLY) < 0 ? kill(getpid(), SIGTERM) : 1);
  wait(&status);
  if (fork() == 0) _exit(*(volatile char*)(long)(status & 0xff));
  waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED);
  if (fork() == 0) fexecve(open("/bin/true", O_RDONLY), (char*[]){"true", NULL}, (char*[]){NULL});
  wait(&status);
  waitpid(-1, &status, WNOHANG);
  pthread_t thread;
  pthread_create(&thread, NULL, do_nothing, NULL);
  may_end = 1;
  while (pthread_tryjoin_np(thread, NULL) != 0) {
  }
}

int main(int count, char** words) {
  const struct {
    const char* name;
    void (*run)(void);
  } parts[] = {{"files", files},     {"controls", controls}, {"waiting", waiting},
               {"sockets", sockets}, {"process", process},   {"children", children}};
  for (size_t i = 0; i < sizeof parts / sizeof *parts; ++i) {
    if (count == 2 && strcmp(words[1], parts[i].name) == 0) parts[i].run();
  }
  return 0;
}
