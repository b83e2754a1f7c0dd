// Returns small classes by value. Some come back in registers, and the others in memory.
#include <memory>
#include <utility>

#include "workload.h"

struct Copied {
  explicit Copied(long given) : value(given) {}
  Copied(const Copied& other) : value(other.value) { BARRIER(); }

  long value;
};

struct Holder {
  long value;
  std::unique_ptr<int> owned;
};

struct Shape {
  explicit Shape(long given) : value(given) {}
  virtual long area() const { return value; }

  long value;
};

OUT_OF_LINE std::pair<long, long> make_plain(long seed) { return {-seed, seed}; }
OUT_OF_LINE Copied make_copied(long seed) { return Copied{seed}; }
OUT_OF_LINE Holder make_holder(long seed) { return {seed, nullptr}; }
OUT_OF_LINE Shape make_shape(long seed) { return Shape{seed}; }

int main(int count, char** /*words*/) {
  state("make_plain", make_plain(count + 10).second);
  state("make_copied", make_copied(count + 20).value);
  state("make_holder", make_holder(count + 30).value);
  state("make_shape", make_shape(count + 40).area());
}
