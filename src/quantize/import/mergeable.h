// Reads the adapter that PackOptions::merge_adapter names.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "adapter/tensors.h"
#include "quantize/panels.h"

namespace kinglet::quantize {

// Refuses what cannot become part of the weights. `checkpoint` names the job's source.
std::vector<adapter::LowRank> read_mergeable(const std::filesystem::path& path, const Job& job,
                                             const std::string& checkpoint);

}  // namespace kinglet::quantize
