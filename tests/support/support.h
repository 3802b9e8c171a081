// Helpers for all tests: data paths, temporary folders, and assertions on errors.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "base/error.h"

namespace kinglet::testing {

// A path under tests/data.
std::filesystem::path data_path(std::string_view name);

// A new, empty folder that is removed with this object.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

// Use with EXPECT_TRUE. throws() and fails() expect this error code, and a message that contains `words`.
::testing::AssertionResult throws(const std::function<void()>& body, ErrorCode code, std::string_view words);

template <class T>
::testing::AssertionResult fails(const Result<T>& result, ErrorCode code, std::string_view words) {
  return throws(
      [&] {
        if (!result) throw Failure(result.error().code(), result.error().message());
      },
      code, words);
}

}  // namespace kinglet::testing
