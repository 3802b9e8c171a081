// Resolves a Hugging Face Hub name to a local folder, downloading only the needed files that are missing.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "tools/cli/hub/settings.h"

namespace kinglet::cli::hub {

struct FetchOptions {
  bool weights = true;  // false: only config.json and tokenizer.json
  // Called on config.json before any other download. Throws if the model is unsupported.
  std::function<void(const std::filesystem::path& config)> check_config{};
};

// Returns the snapshot folder of the main branch. A cached snapshot is used without checking for a newer one.
std::filesystem::path fetch(const Settings& settings, const std::string& repo,
                            const FetchOptions& options = {});

}  // namespace kinglet::cli::hub
