// The one way that sonde carries errors: Result<T>, unwrapped with TRY.
#pragma once

#include <fmt/core.h>

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

namespace sonde {

struct Error {
  std::string message;  // Names the cause and, where there is one, the cure.
  int os_code = 0;      // The errno behind it, if any.
  int exit_status = 0;  // What sonde exits with, if the cause has a status of its own.
};

template <typename... Args>
Error error(fmt::format_string<Args...> text, Args&&... args) {
  return Error{fmt::format(text, std::forward<Args>(args)...)};
}

// "WHAT: the text of the errno".
Error describe_os_error(int code, std::string_view what);

template <typename... Args>
Error os_error(int code, fmt::format_string<Args...> what, Args&&... args) {
  return describe_os_error(code, fmt::format(what, std::forward<Args>(args)...));
}

[[noreturn]] void invariant_failed(const char* condition, const char* file, int line);

// A fault of sonde's own. Checked in release builds too.
#define INVARIANT(condition) \
  ((condition) ? void(0) : ::sonde::invariant_failed(#condition, __FILE__, __LINE__))

template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : state_(std::in_place_index<0>, std::move(value)) {}
  Result(Error failure) : state_(std::in_place_index<1>, std::move(failure)) {}

  explicit operator bool() const { return state_.index() == 0; }
  T& operator*() { return *checked<0>(state_); }
  const T& operator*() const { return *checked<0>(state_); }
  T* operator->() { return checked<0>(state_); }
  const T* operator->() const { return checked<0>(state_); }
  T take() { return std::move(**this); }
  const Error& error() const { return *checked<1>(state_); }

 private:
  template <size_t kIndex, typename State>
  static auto* checked(State& state) {
    auto* held = std::get_if<kIndex>(&state);
    INVARIANT(held != nullptr);
    return held;
  }

  std::variant<T, Error> state_;
};

template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  Result(Error failure) : failure_(std::move(failure)) {}

  explicit operator bool() const { return !failure_; }
  void take() const {}
  const Error& error() const {
    INVARIANT(failure_);
    return *failure_;
  }

 private:
  std::optional<Error> failure_;
};

// Yields the value of a Result, or returns its error from the enclosing function. Not for use in an
// aggregate's braces after a member that owns something: GCC does not destroy the members made so far.
#define TRY(...) SONDE_TRY(SONDE_JOIN(tried_, __COUNTER__), __VA_ARGS__)
#define SONDE_TRY(name, ...)                        \
  __extension__({                                   \
    auto name = (__VA_ARGS__);                      \
    if (!name) return ::sonde::Error{name.error()}; \
    name.take();                                    \
  })
#define SONDE_JOIN(a, b) SONDE_JOIN_EXPANDED(a, b)
#define SONDE_JOIN_EXPANDED(a, b) a##b

}  // namespace sonde
