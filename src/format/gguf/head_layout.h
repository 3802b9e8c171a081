// Where a GGUF file has the rows and columns of a tensor whose heads llama.cpp's converter reorders.
#pragma once

#include <cstdint>
#include <string_view>

#include "format/gguf/dialect.h"

namespace kinglet::format::gguf {

// The sizes that the order depends on, once they are validated. Tensors go by transformers' names.
struct HeadLayout {
  int layers = 0;
  int head_size = 0;
  // Of a gated delta net. The converter orders its value heads by their place in their key's group first.
  int key_heads = 0;
  int value_heads = 0;
  int value_size = 0;
  int experts = 0;  // which the converter stacks

  bool tiles(std::string_view name) const {
    return value_heads > key_heads && name.find(".linear_attn.") != name.npos &&
           !name.ends_with("norm.weight");
  }
  bool tiles_columns(std::string_view name) const { return tiles(name) && name.ends_with("out_proj.weight"); }

  std::uint64_t stored_column(std::string_view name, std::uint64_t column) const {
    return tiles_columns(name) ? tiled(column, value_size) : column;
  }

  // `rows` is how many the tensor has.
  std::uint64_t stored_row(const Dialect& dialect, std::string_view name, std::uint64_t row,
                           std::uint64_t rows) const {
    if (!tiles(name) || tiles_columns(name)) return dialect.gguf_row(name, row, head_size);
    const bool is_wide = name.ends_with("in_proj_qkv.weight") || name.ends_with("conv1d.weight") ||
                         name.ends_with("in_proj_z.weight");
    const std::uint64_t size = is_wide ? value_size : 1;
    const std::uint64_t first_value = rows - value_heads * size;  // after any queries and keys
    return row < first_value ? row : first_value + tiled(row - first_value, size);
  }

  // The index of a value head's channel, where heads have `size` channels.
  std::uint64_t tiled(std::uint64_t index, std::uint64_t size) const {
    const std::uint64_t head = index / size;
    const std::uint64_t group = value_heads / key_heads;
    return (head % group * key_heads + head / group) * size + index % size;
  }
};

}  // namespace kinglet::format::gguf
