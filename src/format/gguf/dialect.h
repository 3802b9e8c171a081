// Undoes what llama.cpp's converter does to each architecture: renaming tensors, and permuting Q and K rows.
#pragma once

#include <string>
#include <string_view>

#include "format/gguf/file.h"

namespace kinglet::format::gguf {

struct Dialect {
  // Refuses an unknown architecture.
  static const Dialect& of(const File& file);

  // transformers' name for a tensor, or `name` if it has none. A stack of experts has a * for their numbers.
  std::string hf_name(const std::string& name) const;
  // The GGUF index of a row of the tensor with this transformers name. In some architectures, the query and
  // key projections have the two halves of each head interleaved.
  std::uint64_t gguf_row(std::string_view name, std::uint64_t row, std::uint64_t head_size) const;

  std::string_view architecture;
  std::string_view model_type;
  bool permutes_qk = false;
  bool adds_one_to_norms = false;
};

}  // namespace kinglet::format::gguf
