#include "sandbox.h"

#include <csignal>
#include <cstdlib>

#include "base/file.h"
#include "kinglet/types.h"

namespace kinglet::testing {
namespace {

void assign(const std::string& name, const std::optional<std::string>& value) {
  if (value) {
    setenv(name.c_str(), value->c_str(), 1);
  } else {
    unsetenv(name.c_str());
  }
}

}  // namespace

Sandbox::Sandbox() {
  for (const char* name :
       {"HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "KINGLET_CACHE", "HF_TOKEN",
        "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE",
        "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"}) {
    set_variable(name, std::nullopt);
  }
  set_variable("HOME", home_.path().string());
  set_variable("HF_ENDPOINT", hub_.url());
  set_variable("HF_HUB_ETAG_TIMEOUT", "1500000000");
  set_variable("HF_HUB_DOWNLOAD_TIMEOUT", "1500000000");
  set_variable("no_proxy", "127.0.0.1");
}

Sandbox::~Sandbox() {
  for (const auto& [name, value] : saved_) assign(name, value);
}

void Sandbox::set_variable(const std::string& name, const std::optional<std::string>& value) {
  const char* current = std::getenv(name.c_str());
  saved_.try_emplace(name, current == nullptr ? std::nullopt : std::optional<std::string>(current));
  assign(name, value);
}

FileSizeLimit::FileSizeLimit(rlim_t bytes) {
  std::signal(SIGXFSZ, SIG_IGN);
  getrlimit(RLIMIT_FSIZE, &previous_);
  const rlimit limit{bytes, previous_.rlim_max};
  setrlimit(RLIMIT_FSIZE, &limit);
}

std::string content_of(const std::filesystem::path& path) { return read_file(path, 100_MB); }

std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder, std::string_view suffix) {
  std::vector<std::filesystem::path> found;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file() && entry.path().string().ends_with(suffix)) found.push_back(entry.path());
  }
  return found;
}

}  // namespace kinglet::testing
