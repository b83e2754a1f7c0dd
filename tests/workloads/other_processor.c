// Preloaded into sonde, this stands in for a processor that the machine lacks. $PMUS replaces the PMUs of
// sysfs, and $ONLINE its list of CPUs.
//
// A hardware counter becomes a task's clock. If it is for the PMU of type 40 + N, it runs only on CPU N, as
// one for a kind of core does. A precise one is refused if it leaves out guests, as AMD's IBS refuses it.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

enum { kFirstKind = 40 };

static const char* redirected(const char* path, char* room) {
  static const char real[] = "/sys/bus/event_source/devices";
  if (getenv("ONLINE") != NULL && strcmp(path, "/sys/devices/system/cpu/online") == 0)
    return getenv("ONLINE");
  if (strncmp(path, real, sizeof real - 1) != 0) return path;
  snprintf(room, PATH_MAX, "%s%s", getenv("PMUS"), path + sizeof real - 1);
  return room;
}

int openat(int folder, const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = va_arg(rest, int);
  va_end(rest);
  char room[PATH_MAX];
  int (*next)(int, const char*, int, ...) = dlsym(RTLD_NEXT, "openat");
  return next(folder, redirected(path, room), flags, mode);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = va_arg(rest, int);
  va_end(rest);
  return openat(AT_FDCWD, path, flags, mode);
}

long syscall(long number, ...) {
  long (*next)(long, ...) = dlsym(RTLD_NEXT, "syscall");
  long words[6];
  va_list rest;
  va_start(rest, number);
  for (int i = 0; i < 6; ++i) words[i] = va_arg(rest, long);
  va_end(rest);
  if (number != SYS_perf_event_open)
    return next(number, words[0], words[1], words[2], words[3], words[4], words[5]);

  struct perf_event_attr event = *(struct perf_event_attr*)words[0];
  int cpu = (int)words[2];
  if (event.precise_ip != 0 && event.exclude_guest) {
    errno = EINVAL;
    return -1;
  }
  const int kind =
      event.type == PERF_TYPE_HARDWARE ? (int)(event.config >> PERF_PMU_TYPE_SHIFT) : (int)event.type;
  if (kind >= kFirstKind && cpu >= 0 && cpu != kind - kFirstKind) {
    errno = ENOENT;
    return -1;
  }
  if (kind >= kFirstKind) cpu = kind - kFirstKind;
  if (kind >= kFirstKind || event.type == PERF_TYPE_HARDWARE) {
    event.type = PERF_TYPE_SOFTWARE;
    event.config = PERF_COUNT_SW_TASK_CLOCK;
    event.precise_ip = 0;
  }
  return next(number, &event, words[1], (long)cpu, words[3], words[4]);
}
