// GGUF's tensor types (F16, Q4_0, Q4_K and so on) and their dequantization, a block at a time.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kinglet::format::gguf {

struct BlockType {
  static constexpr int kMaxValues = 256;

  std::uint32_t id;
  std::string_view name;
  int values;
  int bytes;
  void (*decode)(const std::uint8_t* blocks, int count, float* out);
};

// Refuses a type that cannot be read. The message starts with `tensor`.
const BlockType& block_type(std::uint32_t id, const std::string& tensor);

}  // namespace kinglet::format::gguf
