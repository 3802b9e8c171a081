// Kinglet's own cache. It spares later runs the two slow steps: packing a folder and verifying a file.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "kinglet/model.h"
#include "tools/cli/models/pack_budget.h"

namespace kinglet::cli {

std::filesystem::path cache_root();
std::string digest(const std::string& text);  // a short name for a file in the cache

// The files of a Hugging Face folder that packing may read, in a fixed order.
std::vector<std::filesystem::path> packing_inputs(const std::filesystem::path& folder);

// Verifies the file unless it is unchanged since it last was.
Model open_verified(const std::filesystem::path& path, const ModelOptions& options);

// Packs the folder unless the cache has a sound pack of it as it is now, made by this version. A budget
// that no packing fits is refused before the work.
Model open_cached_pack(const std::filesystem::path& folder, const std::string& bits,
                       const ModelOptions& options, const PackBudget& budget = {});

}  // namespace kinglet::cli
