// Every call that can fail returns a Result. No exception leaves the library.
#pragma once

#include <optional>
#include <string>
#include <utility>

namespace kinglet {

// The values are stable; later versions may add more.
enum class ErrorCode : int {
  kInvalidArgument = 1,
  kNotFound = 2,
  kIo = 3,           // the system refused a read or a write: permissions, a full disk
  kDamaged = 4,      // a file is truncated, malformed or fails its checksum
  kTooNew = 5,       // a file comes from a later version of Kinglet
  kUnsupported = 6,  // well-formed, but needs something that this build or CPU lacks
  kTooLarge = 7,     // past a stated limit of size or nesting
  kOutOfBudget = 8,  // more than ModelOptions::memory or SessionOptions::cache_budget allows
  kOutOfMemory = 9,  // the system refused memory
  kContextFull = 10,
  kCancelled = 11,
  kTemplate = 12,  // the chat template is missing or malformed, or it rejected the messages
  kInternal = 13,
  kWrongModel = 14,  // a file was made for another model
};

class Error {
 public:
  Error(ErrorCode code, std::string message) noexcept : code_(code), message_(std::move(message)) {}

  ErrorCode code() const noexcept { return code_; }
  // One human-readable line. Its wording may change.
  const std::string& message() const noexcept { return message_; }

 private:
  ErrorCode code_;
  std::string message_;
};

// A value or an Error. Test it first: `*` and `->` need a value, and error() an error.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Error error) : error_(std::move(error)) {}

  explicit operator bool() const noexcept { return value_.has_value(); }
  T& operator*() & noexcept { return *value_; }
  const T& operator*() const& noexcept { return *value_; }
  T operator*() && { return std::move(*value_); }
  T* operator->() noexcept { return &*value_; }
  const T* operator->() const noexcept { return &*value_; }
  const Error& error() const noexcept { return *error_; }

 private:
  std::optional<T> value_;
  std::optional<Error> error_;
};

template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  Result(Error error) : error_(std::move(error)) {}

  explicit operator bool() const noexcept { return !error_.has_value(); }
  const Error& error() const noexcept { return *error_; }

 private:
  std::optional<Error> error_;
};

}  // namespace kinglet
