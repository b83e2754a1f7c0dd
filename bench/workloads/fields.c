// usage: fields N. Passes a tiny function a structure on the heap N times, and prints the time per call.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

struct Request {
  long id;
  long size;
};

__attribute__((noipa)) long leaf(const struct Request* request) {
  volatile long y = request->id;
  return y * 5 + 1;
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const long n = atol(argv[1]);
  struct Request* request = calloc(1, sizeof *request);
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (; request->size < n; request->size++) leaf(request);
  clock_gettime(CLOCK_MONOTONIC, &end);
  printf("ns/call %.1f\n", ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / n);
  free(request);
  return 0;
}
