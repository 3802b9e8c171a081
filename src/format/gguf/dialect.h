// How llama.cpp's converter has changed a family's checkpoint.
#pragma once

#include <string>
#include <string_view>

#include "format/gguf/file.h"

namespace kinglet::format::gguf {

struct Dialect {
  // Refuses an unknown architecture.
  static const Dialect& of(const File& file);

  // transformers' name for a tensor, or the same if it has none.
  std::string original_name(const std::string& name) const;
  // Where a row of the tensor with this original name lies. Some families' queries and keys have the two
  // halves of each head interleaved.
  std::uint64_t stored_row(std::string_view name, std::uint64_t row, std::uint64_t head_size) const;

  std::string_view architecture;
  std::string_view model_type;
  bool interleaves = false;
};

}  // namespace kinglet::format::gguf
