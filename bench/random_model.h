// Random weights in real shapes. Speed does not depend on their values, so nothing need be downloaded.
#pragma once

#include <filesystem>
#include <vector>

#include "kinglet/model.h"
#include "tensor/matrix.h"

namespace kinglet::bench {

struct Shape {
  const char* name;
  int hidden;
  int intermediate;
  int layers;
  int heads;
  int key_heads;
  int vocabulary;
};

// SmolLM2's three sizes, and TinyLlama's.
constexpr Shape kShapes[] = {
    {"135M", 576, 1536, 30, 9, 3, 49152},
    {"360M", 960, 2560, 32, 15, 5, 49152},
    {"1.1B", 2048, 5632, 22, 32, 4, 32000},
    {"1.7B", 2048, 8192, 24, 32, 32, 49152},
};

// One panel of such a matrix.
std::vector<std::uint8_t> random_panel(const tensor::Matrix& shape);

// With the default widths.
void write_random_model(const Shape& shape, const std::filesystem::path& path);
// It is written to the temporary folder, mapped, and unlinked.
Model open_random_model(const Shape& shape, const ModelOptions& options);

}  // namespace kinglet::bench
