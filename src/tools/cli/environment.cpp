#include "tools/cli/environment.h"

#include <cstdlib>

#include "base/error.h"

namespace kinglet::cli {

std::optional<std::string> env_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

std::optional<std::filesystem::path> env_path(std::initializer_list<const char*> names) {
  const std::optional<std::string> value = env_variable(names);
  if (!value) return std::nullopt;
  const std::optional<std::string> home = env_variable({"HOME"});
  return home && value->starts_with("~/") ? *home + value->substr(1) : *value;
}

std::filesystem::path cache_folder(const char* override_name, const char* name) {
  if (const auto folder = env_path({override_name})) return *folder;
  if (const auto caches = env_path({"XDG_CACHE_HOME"})) return *caches / name;
  if (const auto home = env_path({"HOME"})) return *home / ".cache" / name;
  fail(ErrorCode::kInvalidArgument, "there is no folder for a cache, since HOME is not set. Set {}.",
       override_name);
}

}  // namespace kinglet::cli
