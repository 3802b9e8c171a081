#include "support/support.h"

#include <unistd.h>

#include <cstdlib>

#include "base/file.h"

namespace kinglet::testing {

std::filesystem::path data_path(std::string_view name) {
  return std::filesystem::path(KINGLET_TEST_DATA) / name;
}

TempFolder::TempFolder() {
  std::string pattern = (std::filesystem::temp_directory_path() / "kinglet-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr) fail_with_errno("create", pattern);
  path_ = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

::testing::AssertionResult throws(const std::function<void()>& body, ErrorCode code, std::string_view words) {
  const Result<void> result = guarded(body);
  if (result) return ::testing::AssertionFailure() << "it succeeded";
  const Error& error = result.error();
  if (error.code() == code && error.message().find(words) != std::string::npos)
    return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << "code " << static_cast<int>(error.code()) << ": " << error.message();
}

}  // namespace kinglet::testing
