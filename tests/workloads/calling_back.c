// A library that calls a function of its program's, from a function whose name is given as CALLER.
#include "workload.h"

#ifndef CALLER
#define CALLER caller
#endif

OUT_OF_LINE void CALLER(void (*function)(long)) {
  function(0);
  BARRIER();
}

void call_back(void (*function)(long)) {
  CALLER(function);
  BARRIER();
}
