// Detects an adapter's format and reads it: a PEFT or mlx-lm folder, a GGUF file, or Kinglet's own file.
#pragma once

#include <filesystem>

#include "adapter/adapter_weights.h"
#include "adapter/formats/base_model.h"
#include "adapter/tensors.h"

namespace kinglet::adapter {

AdapterWeights read_adapter(const std::filesystem::path& path, const BaseModel& base, Reserve reserve);

// A GGUF LoRA adapter, as llama.cpp's converter writes it.
Tensors read_gguf_adapter(const std::filesystem::path& path, const BaseModel& base, Reserve reserve);

// A folder that PEFT saved. Its tensors must match its config and the model one to one.
Tensors read_peft_folder(const std::filesystem::path& folder, const BaseModel& base, Reserve reserve);

// A LoRA adapter's folder, as mlx-lm saves it.
constexpr const char* kMlxWeights = "adapters.safetensors";  // its config has the same name as PEFT's
bool is_mlx_folder(const std::filesystem::path& folder);
Tensors read_mlx_folder(const std::filesystem::path& folder, const BaseModel& base, Reserve reserve);

}  // namespace kinglet::adapter
