// An optional JSON file of a Hugging Face folder. If it is missing, `fields` is an empty object.
#pragma once

#include <filesystem>
#include <string>

#include "base/json_value.h"
#include "format/hub_file.h"

namespace kinglet::format {

struct OptionalJsonFile {
  explicit OptionalJsonFile(const std::filesystem::path& path)
      : name(path.string()), fields(entry_exists(path) ? read_object(path) : Json::object()) {}

  std::string name;
  Json fields;
};

}  // namespace kinglet::format
