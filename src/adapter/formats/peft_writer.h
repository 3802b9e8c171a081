// Exports an adapter as a folder that PEFT loads.
#pragma once

#include <filesystem>

#include "adapter/tensors.h"

namespace kinglet::adapter {

// Other files in the folder stay. It never holds one adapter's config with another's weights.
void write_peft_folder(const std::filesystem::path& folder, const graph::Graph& graph, Tensors tensors);

}  // namespace kinglet::adapter
