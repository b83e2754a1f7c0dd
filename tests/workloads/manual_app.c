// The ./app of the manual's examples. With the argument "again", it says that it has begun and goes on for
// ever.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sdt.h>
#include <unistd.h>

enum { kSize = 8192 };

char* parse_config(const char* name) {
  char* text = malloc(kSize);
  memset(text, getenv(name) != NULL ? 'y' : 'n', kSize);
  return text;
}

int save(const char* text) {
  const int file = open("/dev/null", O_WRONLY);
  const int is_whole = write(file, text, kSize) == kSize;
  close(file);
  return is_whole;
}

int main(int count, char** words) {
  puts(words[0]);
  fflush(stdout);
  do {
    char* text = parse_config("HOME");
    DTRACE_PROBE1(db, query, "select 1");
    if (!save(text)) abort();
    free(text);
    if (access("absent", F_OK) == 0) abort();
    usleep(1000);
  } while (count > 1 && strcmp(words[1], "again") == 0);
  return 0;
}

struct token {
  const char* text;
};

// The examples of `sonde probe` name this file, line and variable.
#line 119 "parser.c"
size_t length_of(const struct token* token) {
  const size_t length = strlen(token->text);
  return length;
}
