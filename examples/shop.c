// The program that docs/guide.md examines. It adds up a day's orders, and is far slower than it should be.
//   gcc -g -o shop shop.c
//   ./shop [ORDERS]
#include <ctype.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kItems = 2000 };

static double prices[kItems];
static char loaded[4];  // The currency of those prices.

// The program writes its own input, so that it can be run in any folder.
void write_prices(const char* path) {
  FILE* file = fopen(path, "w");
  if (file == NULL) err(1, "%s", path);
  for (int item = 0; item < kItems; ++item) fprintf(file, "%d.%02d\n", 10 + item % 90, item % 100);
  if (fclose(file) != 0) err(1, "%s", path);
}

void load_prices(const char* currency) {
  for (int i = 0; i < 3; ++i) loaded[i] = (char)toupper(currency[i]);
  char path[32];
  snprintf(path, sizeof path, "prices-%s.txt", loaded);
  FILE* file = fopen(path, "r");
  if (file == NULL) err(1, "%s", path);
  char line[32];
  for (int item = 0; item < kItems && fgets(line, sizeof line, file) != NULL; ++item)
    prices[item] = strtod(line, NULL);
  fclose(file);
}

long price_of(int item, const char* currency) {
  if (strcmp(currency, loaded) != 0) load_prices(currency);
  return prices[item];
}

long till_order(int item) { return price_of(item, "EUR"); }

long web_order(int item) { return price_of(item, "eur") + 4.95; }

int main(int argc, char** argv) {
  const long orders = argc > 1 ? strtol(argv[1], NULL, 10) : 10000;
  write_prices("prices-EUR.txt");
  double sum = 0;
  for (long order = 0; order < orders; ++order) {
    const int item = (int)(order % kItems);
    sum += order % 10 == 9 ? web_order(item) : till_order(item);
  }
  printf("%ld orders for %.2f EUR\n", orders, sum);
  return 0;
}
