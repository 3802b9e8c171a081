// Reads the one-value files of sysfs and cgroupfs.
#pragma once

#include <filesystem>
#include <string>

#include "base/error.h"
#include "base/file.h"

namespace kinglet {

inline std::string read_attribute(const std::filesystem::path& path) {
  const std::string text = read_file(path, 4096);
  return text.substr(0, text.find_last_not_of(" \r\n") + 1);
}

// For files that only some devices have, or let an app read.
inline std::string attribute_or_empty(const std::filesystem::path& path) {
  return if_succeeds([&] { return read_attribute(path); }).value_or("");
}

}  // namespace kinglet
