// Environment variable lookup, and the cache folders that those variables choose. An empty variable counts as
// unset.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>

namespace kinglet::cli {

// The value of the first of these that is set.
std::optional<std::string> env_variable(std::initializer_list<const char*> names);
// The same, with a leading "~/" expanded.
std::optional<std::filesystem::path> env_path(std::initializer_list<const char*> names);

// `name` inside $XDG_CACHE_HOME or ~/.cache, unless the variable `override_name` gives another folder.
std::filesystem::path cache_folder(const char* override_name, const char* name);

}  // namespace kinglet::cli
