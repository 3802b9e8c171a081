// A fixture that keeps a test, and the programs that it starts, away from the user's caches, token and hub.
#pragma once

#include <sys/resource.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "mock_hub.h"
#include "support/support.h"

namespace kinglet::testing {

class Sandbox : public ::testing::Test {
 protected:
  Sandbox();
  ~Sandbox() override;

  // Sets an environment variable until the test ends. nullopt unsets it.
  void set_variable(const std::string& name, const std::optional<std::string>& value);

  TempFolder home_;  // $HOME
  MockHub hub_;      // $HF_ENDPOINT

 private:
  std::map<std::string, std::optional<std::string>> saved_;
};

// While it lives, writes past `bytes` fail as they do on a full disk, in child processes too.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes);
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &previous_); }

 private:
  rlimit previous_{};
};

std::string content_of(const std::filesystem::path& path);
// The files at any depth whose names end with `suffix`.
std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder, std::string_view suffix);

}  // namespace kinglet::testing
