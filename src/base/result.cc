#include "base/result.h"

#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace sonde {

Error describe_os_error(int code, std::string_view what) {
  return Error{fmt::format("{}: {}", what, std::generic_category().message(code)), code};
}

void invariant_failed(const char* condition, const char* file, int line) {
  fmt::print(stderr, "sonde: internal error at {}:{}: {} does not hold. This is a bug in sonde.\n", file,
             line, condition);
  std::abort();
}

}  // namespace sonde
