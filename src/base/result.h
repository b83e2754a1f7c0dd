// The one way that sonde carries errors: Result<T>, unwrapped with TRY.
#pragma once

#include <fmt/core.h>

#include <optional>
#include <string>
#include <string_view>
#include <utility>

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

// Aborts on a bug in sonde itself. It is checked in release builds too.
#define INVARIANT(condition) \
  ((condition) ? void(0) : ::sonde::invariant_failed(#condition, __FILE__, __LINE__))

// The error that a Result may hold. It is kept behind a pointer, and the code that copies it is out of line,
// so that each of the thousands of places that pass an error on is quick to compile and small.
class BoxedError {
 public:
  BoxedError() = default;
  explicit BoxedError(const Error& error);
  BoxedError(const BoxedError& other);
  BoxedError(BoxedError&& other) noexcept : error_(std::exchange(other.error_, nullptr)) {}
  BoxedError& operator=(BoxedError other) noexcept {
    std::swap(error_, other.error_);
    return *this;
  }
  ~BoxedError() {
    if (error_ != nullptr) destroy();
  }

  explicit operator bool() const { return error_ != nullptr; }
  const Error& error() const;

 private:
  void destroy() noexcept;

  Error* error_ = nullptr;
};

template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::in_place, std::move(value)) {}
  Result(const Error& error) : failure_(error) {}
  Result(BoxedError failure) : failure_(std::move(failure)) {}

  explicit operator bool() const { return value_.has_value(); }
  T& operator*() { return *operator->(); }
  const T& operator*() const { return *operator->(); }
  T* operator->() {
    INVARIANT(value_);
    return &*value_;
  }
  const T* operator->() const {
    INVARIANT(value_);
    return &*value_;
  }
  T take() { return std::move(**this); }
  const Error& error() const { return failure_.error(); }
  BoxedError take_failure() { return std::move(failure_); }

 private:
  std::optional<T> value_;
  BoxedError failure_;
};

template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  Result(const Error& error) : failure_(error) {}
  Result(BoxedError failure) : failure_(std::move(failure)) {}

  explicit operator bool() const { return !failure_; }
  void take() const {}
  const Error& error() const { return failure_.error(); }
  BoxedError take_failure() { return std::move(failure_); }

 private:
  BoxedError failure_;
};

// Yields the value of a Result, or returns its error from the enclosing function. Do not use it in an
// aggregate's braces after a member that owns something: GCC does not destroy the members made so far.
#define TRY(...) SONDE_TRY(SONDE_JOIN(tried_, __COUNTER__), __VA_ARGS__)
#define SONDE_TRY(name, ...)               \
  __extension__({                          \
    auto name = (__VA_ARGS__);             \
    if (!name) return name.take_failure(); \
    name.take();                           \
  })
#define SONDE_JOIN(a, b) SONDE_JOIN_EXPANDED(a, b)
#define SONDE_JOIN_EXPANDED(a, b) a##b

}  // namespace sonde
