// What an adapter's path stands for: a PEFT folder, or Kinglet's own file.
#pragma once

#include <filesystem>

#include "adapter/base_model.h"
#include "adapter/numbers.h"

namespace kinglet::adapter {

Numbers read_adapter(const std::filesystem::path& path, const BaseModel& base, Reserve reserve);

}  // namespace kinglet::adapter
