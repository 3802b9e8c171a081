// Inside the library a failure is an exception. `guarded` turns it into a Result at every public call.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "kinglet/result.h"

namespace kinglet {

class Failure : public std::runtime_error {
 public:
  Failure(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

// fail() without its template, which would otherwise be compiled for each list of argument types.
[[noreturn]] void vfail(ErrorCode code, fmt::string_view format, fmt::format_args args);

// A message is one line that names the file or value, the cause and, where there is one, the remedy.
template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
#if FMT_VERSION >= 100000
  vfail(code, format.get(), fmt::make_format_args(args...));
#else
  vfail(code, format, fmt::make_format_args(args...));
#endif
}

// Describes the exception that is being handled.
Error current_error() noexcept;

template <class Body>
Result<std::invoke_result_t<Body>> guarded(Body&& body) noexcept {
  try {
    if constexpr (std::is_void_v<std::invoke_result_t<Body>>) {
      std::forward<Body>(body)();
      return {};
    } else {
      return std::forward<Body>(body)();
    }
  } catch (...) {
    return current_error();
  }
}

// For work whose failure only means that there is no result.
template <class Body>
std::optional<std::invoke_result_t<Body>> if_succeeds(Body&& body) {
  auto result = guarded(std::forward<Body>(body));
  return result ? std::optional(*std::move(result)) : std::nullopt;
}

// The inverse of guarded(), for internal code that calls the public API: throws a Result's error.
inline void unwrap(const Result<void>& result) {
  if (!result) throw Failure(result.error().code(), result.error().message());
}

template <class T>
T unwrap(Result<T> result) {
  if (!result) unwrap(Result<void>(result.error()));
  return *std::move(result);
}

// Puts "`prefix`: " before the message of any Failure, for code that does not know which file it reads.
template <class Body>
auto with_error_prefix(const std::string& prefix, Body&& body) {
  try {
    return std::forward<Body>(body)();
  } catch (const Failure& failure) {
    fail(failure.code(), "{}: {}", prefix, failure.what());
  }
}

// 41943040 as "41,943,040".
std::string with_commas(unsigned long long number);

}  // namespace kinglet
