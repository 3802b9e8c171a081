// A JSON file that a Hugging Face folder need not have. Without it there are no fields.
#pragma once

#include <filesystem>
#include <string>

#include "base/json_value.h"
#include "format/hub_file.h"

namespace kinglet::format {

struct Settings {
  explicit Settings(const std::filesystem::path& path)
      : name(path.string()), fields(is_listed(path) ? read_object(path) : Json::object()) {}

  std::string name;
  Json fields;
};

}  // namespace kinglet::format
