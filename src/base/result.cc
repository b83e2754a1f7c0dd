#include "base/result.h"

#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace sonde {

Error describe_os_error(int code, std::string_view what) {
  return Error{fmt::format("{}: {}", what, std::generic_category().message(code)), code};
}

BoxedError::BoxedError(const Error& error) : error_(new Error{error}) {}

BoxedError::BoxedError(const BoxedError& other) : error_(other ? new Error{*other.error_} : nullptr) {}

const Error& BoxedError::error() const {
  INVARIANT(error_ != nullptr);
  return *error_;
}

void BoxedError::destroy() noexcept { delete error_; }

void invariant_failed(const char* condition, const char* file, int line) {
  fmt::print(stderr, "sonde: internal error at {}:{}: {} does not hold. This is a bug in sonde.\n", file,
             line, condition);
  std::abort();
}

}  // namespace sonde
