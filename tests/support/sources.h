// Generates source models for packing that are too large to keep in tests/data.
#pragma once

#include <cmath>

#include "base/file.h"
#include "format/gguf/file.h"
#include "support/models.h"
#include "support/numbers.h"

namespace kinglet::testing {

// Widens the tiny model to a million weights, so that its matrices are nearly all of its file.
inline void widen(const ModelCopy& copy) {
  copy.patch("config.json", R"({"hidden_size": 256, "intermediate_size": 384, "num_attention_heads": 8})");
  copy.edit_tensors([](Tensors& tensors) {
    unsigned seed = 0;
    for (auto& [name, tensor] : tensors) {
      std::size_t count = 1;
      for (std::int64_t& length : tensor.shape) {
        if (length == 64 || length == 96) length *= 4;
        count *= length;
      }
      tensor.values =
          tensor.shape.size() == 1 ? std::vector(count, 1.0F) : normal_floats(count, ++seed, 0.05F);
    }
  });
}

// A block of Q4_0 or Q8_0: a half-precision scale, and then 32 codes.
inline std::string quantized_block(std::span<const float> values, int bits) {
  const int top = (1 << (bits - 1)) - 1;
  float largest = 0.01F;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  int exponent = 0;
  const auto mantissa = static_cast<int>(std::frexp(largest / static_cast<float>(top), &exponent) * 2048);
  const float scale = std::ldexp(static_cast<float>(mantissa), exponent - 11);
  const int half = (exponent + 14) << 10 | (mantissa - 1024);
  const auto code = [&](int index) { return static_cast<int>(std::lround(values[index] / scale)); };
  std::string block = {static_cast<char>(half), static_cast<char>(half >> 8)};
  for (int index = 0; index < 4 * bits; ++index)
    block += static_cast<char>(bits == 8 ? code(index) : (code(index) + 8) | (code(index + 16) + 8) << 4);
  return block;
}

// Writes the tests' qwen3.gguf with its matrices as Q4_0 or Q8_0. Each stays at its offset.
inline void write_quantized_gguf(const std::filesystem::path& path, int bits) {
  const std::filesystem::path original = data_path("gguf/qwen3.gguf");
  const format::gguf::File file(original);
  std::string bytes = read_file(original, 1'000'000);
  for (const auto& [name, tensor] : file.tensors()) {
    if (tensor.shape.size() != 2 || tensor.shape[1] % 32 != 0) continue;
    std::vector<float> values(tensor.elements);
    file.read(name, 0, values);
    std::string blocks;
    for (std::size_t first = 0; first < values.size(); first += 32)
      blocks += quantized_block(std::span(values).subspan(first, 32), bits);
    bytes.replace(tensor.offset, blocks.size(), blocks);
    constexpr std::size_t kShapeBytes = 4 + 2 * 8;  // lie between the name and the type
    bytes[bytes.find('\0' + name) + 1 + name.size() + kShapeBytes] = static_cast<char>(bits == 8 ? 8 : 2);
  }
  write_file(path, bytes);
}

}  // namespace kinglet::testing
