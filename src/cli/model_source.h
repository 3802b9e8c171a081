// What MODEL on the command line stands for: a .kinglet file, a Hugging Face folder or a hub name.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "kinglet/model.h"

namespace kinglet::cli {

struct ModelRequest {
  std::string name;
  std::optional<std::string> bits{};  // none: a packed file's own, or else the packer's default
  ModelOptions options{};
  bool openmp = false;
};

enum class Needs { kTokenizer, kEverything };

// The folder that `name` stands for, after downloading what is needed of it. None for a packed file.
std::optional<std::filesystem::path> source_folder(const std::string& name, Needs needs);

// Downloads, packs and verifies, each only if no earlier run has.
Model open_model(const ModelRequest& request);

}  // namespace kinglet::cli
