// usage: vanishing HOW. Passes look() a page that it can read, takes the page away, and passes it again.
// look() never follows the pointer, so only a tracer can fault on it. The program has its own handlers for
// faults, and checks that they stay installed and are never called.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "workload.h"

enum { kPage = 4096, kLooks = 100, kValue = 7, kRaces = 20000 };

struct Page {
  long value;
};

OUT_OF_LINE void look(const struct Page* where) { TALLY(); }

static void on_fault(int signal) { _exit(signal); }

static struct Page* map_page(struct Page* at, int file) {
  const int flags = (file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED) | (at != NULL ? MAP_FIXED : 0);
  struct Page* page = mmap(at, kPage, PROT_READ | PROT_WRITE, flags, file, 0);
  CHECK(page != MAP_FAILED);
  return page;
}

static void look_often(const struct Page* where, const char* outcome) {
  for (int i = 0; i < kLooks; ++i) look(where);
  state(outcome, kLooks);
}

static struct Page* fill_and_look(struct Page* page) {
  page->value = kValue;
  look_often(page, "read");
  return page;
}

// The place is in the middle of a large range, so that a tracer's own mappings do not come to lie there.
static struct Page* lonely_page(void) {
  char* range = mmap(NULL, 3L * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return map_page((struct Page*)(range + kPage), -1);
}

// Returns a function that calls munmap by an instruction which is in no file.
static int (*generate_munmap(void))(void*, size_t) {
  static const unsigned char code[] = {0xb8, SYS_munmap, 0, 0, 0, 0x0f, 0x05, 0xc3};  // mov eax; syscall; ret
  void* page = memcpy(map_page(NULL, -1), code, sizeof code);
  CHECK(mprotect(page, kPage, PROT_READ | PROT_EXEC) == 0);
  return (int (*)(void*, size_t))page;
}

static struct Page* lose_page(const char* how) {
  if (strcmp(how, "truncate") == 0) {
    const int file = memfd_create("page", 0);
    CHECK(ftruncate(file, kPage) == 0);
    struct Page* page = fill_and_look(map_page(NULL, file));
    CHECK(ftruncate(file, 0) == 0);
    return page;
  }
  if (strcmp(how, "brk") == 0) {
    char* start = sbrk(4L * kPage);
    struct Page* page = fill_and_look((struct Page*)(start + 3L * kPage));
    CHECK(brk(start) == 0);
    return page;
  }
  struct Page* page = fill_and_look(lonely_page());
  if (strcmp(how, "munmap") == 0) {
    CHECK(munmap(page, kPage) == 0);
  } else if (strcmp(how, "syscall") == 0) {
    CHECK(syscall(SYS_munmap, page, kPage) == 0);
  } else if (strcmp(how, "generated") == 0) {
    CHECK(generate_munmap()(page, kPage) == 0);
  } else if (strcmp(how, "mprotect") == 0) {
    CHECK(mprotect(page, kPage, PROT_NONE) == 0);
  } else if (strcmp(how, "mremap") == 0) {
    CHECK(mremap(page, kPage, kPage, MREMAP_MAYMOVE | MREMAP_FIXED, lonely_page()) != MAP_FAILED);
  } else {
    CHECK(strcmp(how, "mmap") == 0);
    CHECK(mmap(page, kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page);
  }
  return page;
}

static atomic_int is_racing = 1;

static void* look_while_racing(void* page) {
  while (is_racing) look(page);
  return NULL;
}

static void race(void) {
  struct Page* page = fill_and_look(lonely_page());
  pthread_t other;
  CHECK(pthread_create(&other, NULL, look_while_racing, page) == 0);
  for (int i = 0; i < kRaces; ++i) CHECK(mprotect(page, kPage, i % 2 != 0 ? PROT_READ : PROT_NONE) == 0);
  is_racing = 0;
  CHECK(pthread_join(other, NULL) == 0);
}

// A protection key is switched off without a system call. The kernel can still read the page for a tracer.
static void switch_key_off(void) {
#ifdef __GLIBC__
  struct Page* page = lonely_page();
  const int key = pkey_alloc(0, 0);
  CHECK(key > 0 && pkey_mprotect(page, kPage, PROT_READ | PROT_WRITE, key) == 0);
  fill_and_look(page);
  CHECK(pkey_set(key, PKEY_DISABLE_ACCESS) == 0);
  look_often(page, "read");
#endif
}

// The code is generated before a tracer comes, and used once a line has been read.
static void lose_page_once_joined(void) {
  int (*generated_munmap)(void*, size_t) = generate_munmap();
  CHECK(fflush(stdout) == 0 && getchar() == '\n');
  struct Page* page = fill_and_look(lonely_page());
  CHECK(generated_munmap(page, kPage) == 0);
  look_often(page, "failed");
}

int main(int count, char** words) {
  CHECK(count == 2);
  (void)printf("%s\n", words[1]);  // The C library takes its buffer now, and not from beyond the moved break.
  CHECK(signal(SIGSEGV, on_fault) != SIG_ERR && signal(SIGBUS, on_fault) != SIG_ERR);
  if (strcmp(words[1], "race") == 0) {
    race();
  } else if (strcmp(words[1], "key") == 0) {
    switch_key_off();
  } else if (strcmp(words[1], "joined") == 0) {
    lose_page_once_joined();
  } else {
    const struct Page* page = lose_page(words[1]);
    look_often(page, "failed");
    sigset_t all;
    sigfillset(&all);
    CHECK(sigprocmask(SIG_BLOCK, &all, NULL) == 0);
    look_often(page, "failed");
    look_often(NULL, "failed");
  }
  CHECK(signal(SIGSEGV, SIG_DFL) == on_fault && signal(SIGBUS, SIG_DFL) == on_fault);
  state_tallies();
}
