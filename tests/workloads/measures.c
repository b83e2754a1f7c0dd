// Has floating-point values in registers, in memory and at a marker, and locals that have a value at their
// function's entry. It prints each value's bits as a double, as a script must see them.
#include <float.h>
#include <math.h>
#include <string.h>
#include <sys/sdt.h>

#include "workload.h"

struct Reading {
  float low;
  double high;
  long double wide;
};

volatile double sink;

static unsigned long bits_of(double number) {
  unsigned long bits = 0;
  memcpy(&bits, &number, sizeof bits);
  return bits;
}

OUT_OF_LINE void record(const struct Reading* reading) {
  printf("record %lx %lx\n", bits_of(reading->low), bits_of(reading->high));
  DTRACE_PROBE2(meter, recorded, reading->low, reading->high);
}

OUT_OF_LINE double scale(int times, double factor, float part) { return times * factor + part; }

OUT_OF_LINE float halve(float whole) { return whole / 2; }

// The first eight take all the registers that there are for them.
OUT_OF_LINE void spill(double a, double b, double c, double d, double e, double f, double g, double h,
                       double ninth, float tenth) {
  sink = a + b + c + d + e + f + g + h;
  printf("spill %lx %lx\n", bits_of(ninth), bits_of(tenth));
}

OUT_OF_LINE long visit(long guests) {
  static long visits = 40;
  const int limit = 12;
  const double share = 0.25;
  long waiting = guests;
  char label[16];
  printf("visit %ld %d %lx %ld\n", visits++, limit, bits_of(share), waiting);
  for (; waiting > limit; waiting /= 2) sink = share * snprintf(label, sizeof label, "%ld", waiting);
  return waiting;
}

int main(void) {
  const float lows[] = {1.5F, -0.1F, 0.0F, -0.0F, FLT_MAX, FLT_MIN, INFINITY, NAN};
  for (size_t i = 0; i < sizeof lows / sizeof *lows; ++i)
    record(&(struct Reading){lows[i], (double)i / -3, 1});
  // These are the subnormal floats, with each number of leading zeros.
  for (int zeros = 1; zeros <= 23; ++zeros)
    record(&(struct Reading){ldexpf(-1.3F * FLT_MIN, -zeros), 1e300, 1});
  printf("scale %lx %lx %lx\n", bits_of(2.5), bits_of(-0.1F), bits_of(scale(3, 2.5, -0.1F)));
  printf("halve %lx %lx\n", bits_of(0.3F), bits_of(halve(0.3F)));
  spill(1, 2, 3, 4, 5, 6, 7, 8, 9.75, 0.7F);
  visit(100);
  visit(7);
}
