// Reads the LoRA adapter that PackOptions::merge_adapter names, to merge it into the source weights.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "adapter/tensors.h"
#include "quantize/panels.h"

namespace kinglet::quantize {

// Rejects virtual tokens and LoRA on a tied embedding. `checkpoint` is the hash of the job's source.
std::vector<adapter::LowRank> read_adapter_to_merge(const std::filesystem::path& path, const Job& job,
                                                    const std::string& checkpoint);

}  // namespace kinglet::quantize
