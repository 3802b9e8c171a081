// Reads a LoRA adapter's folder, as mlx-lm saves it.
#pragma once

#include <filesystem>

#include "adapter/formats/base_model.h"
#include "adapter/tensors.h"

namespace kinglet::adapter {

constexpr const char* kMlxWeights = "adapters.safetensors";  // its config has the same name as PEFT's

bool is_mlx_folder(const std::filesystem::path& folder);
Tensors read_mlx_folder(const std::filesystem::path& folder, const BaseModel& base, Reserve reserve);

}  // namespace kinglet::adapter
