// Turns a hub name into a local folder, downloading only what is needed and missing.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "tools/cli/hub/settings.h"

namespace kinglet::cli::hub {

struct FetchOptions {
  bool weights = true;  // false: only config.json and tokenizer.json
  // Sees config.json before anything else is downloaded, and throws if the rest would be of no use.
  std::function<void(const std::filesystem::path& config)> check_config{};
};

// Returns the snapshot of the model's main branch. A cached one is used as it is, without looking for a
// newer.
std::filesystem::path fetch(const Settings& settings, const std::string& repo,
                            const FetchOptions& options = {});

}  // namespace kinglet::cli::hub
