// Detects an adapter's format and reads it: a PEFT or mlx-lm folder, a GGUF file, or Kinglet's own file.
#pragma once

#include <filesystem>

#include "adapter/adapter_weights.h"
#include "adapter/formats/base_model.h"

namespace kinglet::adapter {

AdapterWeights read_adapter(const std::filesystem::path& path, const BaseModel& base, Reserve reserve);

}  // namespace kinglet::adapter
