// Reads a folder that PEFT saved. Its tensors must match its config and the model one to one.
#pragma once

#include <filesystem>

#include "adapter/formats/base_model.h"
#include "adapter/tensors.h"

namespace kinglet::adapter {

Tensors read_peft_folder(const std::filesystem::path& folder, const BaseModel& base, Reserve reserve);

}  // namespace kinglet::adapter
