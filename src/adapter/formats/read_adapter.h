// What an adapter's path stands for: a PEFT folder, or Kinglet's own file.
#pragma once

#include <filesystem>

#include "adapter/adapter_weights.h"
#include "adapter/formats/base_model.h"

namespace kinglet::adapter {

AdapterWeights read_adapter(const std::filesystem::path& path, const BaseModel& base, Reserve reserve);

}  // namespace kinglet::adapter
