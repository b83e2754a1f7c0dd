// Calls the functions of entries_x86_64.S. A "skipped NAME" line names one that cannot be hooked.
#include "workload.h"

int short_padded(int);
int short_unpadded(int);
int close_behind(int);
int marked(int);
int loops_to_entry(int turns, int start);
int loops_into_patch(int turns);
int loops_from_afar(int turns);
int has_cold_block(int turns);
int table_into_patch(long which);
int shares_its_body(int);
int borrows_a_body(int);
int calls_at_once(void);
int calls_after_four_bytes(void);
int loops_through_switch(int turns, int start);
void return_address(void);
void jumps_to_return_address(void);
void jumps_by_pointer(void);
int sees_true_caller(void (*function)(void), void (*argument)(void));
int calls_too_soon(int (*function)(void));
int calls_through_memory(int);
int relative_with_immediate(void);
int branches_at_once(int);
int starts_with_jrcxz(long, long, long, long rcx);
int registers_survive(void);
long has_nameless_block(long);

int main(void) {
  const long rounds = 50;
  for (int i = 0; i < rounds; ++i) {
    CHECK(short_padded(i) == i && short_unpadded(i) == i && close_behind(i) == i + 1 && marked(i) == i + 2);
    CHECK(loops_to_entry(10, 1) == 31 && loops_into_patch(10) == 20 && loops_from_afar(10) == 20);
    CHECK(has_cold_block(3) == 17 && table_into_patch(0) == 10 && table_into_patch(1) == 20);
    CHECK(loops_through_switch(4, 0) == 24 && calls_after_four_bytes());
    CHECK(shares_its_body(1) == 101 && borrows_a_body(1) == 1101);
    CHECK(calls_at_once() && sees_true_caller(return_address, NULL) &&
          sees_true_caller(jumps_to_return_address, NULL));
    CHECK(sees_true_caller(jumps_by_pointer, return_address));
    CHECK(calls_too_soon(relative_with_immediate) == 1 && calls_through_memory(1) == 3);
    branches_at_once(1);
    CHECK(branches_at_once(0) == 9 && starts_with_jrcxz(0, 0, 0, 0) == 1 &&
          starts_with_jrcxz(0, 0, 0, 1) == 0);
    CHECK(registers_survive() && has_nameless_block(5) == 26);
  }
  const char* once[] = {"short_padded",
                        "close_behind",
                        "loops_to_entry",
                        "loops_into_patch",
                        "loops_from_afar",
                        "has_cold_block",
                        "shares_its_body",
                        "borrows_a_body",
                        "calls_at_once",
                        "calls_after_four_bytes",
                        "loops_through_switch",
                        "jumps_to_return_address",
                        "jumps_by_pointer",
                        "calls_through_memory",
                        "untouched",
                        "registers_survive",
                        "relative_with_immediate",
                        "has_nameless_block"};
  for (size_t i = 0; i < sizeof once / sizeof *once; ++i) state(once[i], rounds);
  state("marked", 2 * rounds);
  state("branches_at_once", 2 * rounds);
  state("inverts_carry", 2 * rounds);
  state("sees_true_caller", 3 * rounds);
  state("return_address", 5 * rounds);
  puts("skipped short_unpadded\nskipped table_into_patch\nskipped calls_too_soon\nskipped starts_with_jrcxz");
}
