// Reads a GGUF LoRA adapter, as llama.cpp's converter writes it.
#pragma once

#include <filesystem>

#include "adapter/formats/base_model.h"
#include "adapter/tensors.h"

namespace kinglet::adapter {

Tensors read_gguf_adapter(const std::filesystem::path& path, const BaseModel& base, Reserve reserve);

}  // namespace kinglet::adapter
