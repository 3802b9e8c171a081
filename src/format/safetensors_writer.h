// Writes float32 tensors as one .safetensors file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace kinglet::format {

struct FloatTensor {
  std::string name;
  std::vector<std::int64_t> shape;
  std::vector<float> values;
};

// `path` is replaced only once the new file is whole.
void write_safetensors(const std::filesystem::path& path, std::span<const FloatTensor> tensors);

}  // namespace kinglet::format
