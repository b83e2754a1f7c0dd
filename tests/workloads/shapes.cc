// Known call paths and awkward names, for the views and the file formats.
#include <pthread.h>

#include "workload.h"

static volatile long sink;

namespace geometry {

struct Parser {
  OUT_OF_LINE void parse(int value) { sink = value; }
  OUT_OF_LINE void parse(const char* text) { sink = text[0] != 0; }
  OUT_OF_LINE void finish() { sink = 0; }
};

template <typename A, typename B>
OUT_OF_LINE void convert() {
  sink = sizeof(A) + sizeof(B);
}

}  // namespace geometry

// The test renames this symbol to text that no compiler would accept.
extern "C" OUT_OF_LINE void hostile() { sink = 2; }

extern "C" OUT_OF_LINE void leaf() {
  for (int i = 0; i < 2000; ++i) sink = i;
}

extern "C" OUT_OF_LINE void left() {
  for (int i = 0; i < 3; ++i) leaf();
  BARRIER();
}

extern "C" OUT_OF_LINE void* right(void* name) {
  if (name != nullptr) pthread_setname_np(pthread_self(), static_cast<const char*>(name));
  for (int i = 0; i < 5; ++i) leaf();
  return nullptr;
}

int main() {
  for (int i = 0; i < 10; ++i) left();
  right(nullptr);
  pthread_t thread{};
  static char name[] = "worker";
  CHECK(pthread_create(&thread, nullptr, right, name) == 0 && pthread_join(thread, nullptr) == 0);
  geometry::Parser parser;
  parser.parse(1);
  for (int i = 0; i < 2; ++i) parser.parse("text");
  for (int i = 0; i < 4; ++i) parser.finish();
  geometry::convert<int, char>();
  hostile();
}
