// A vocabulary pack loaded into one model: the extended tokenizer, and the new tokens' rows.
#pragma once

#include "vocabulary/extra_rows.h"

namespace kinglet::vocabulary {

struct LoadedPack {
  // `tokenizer` is the model's own, compiled. It fails with kWrongModel for another model's pack.
  static std::unique_ptr<const LoadedPack> open(const std::filesystem::path& path,
                                                const std::string& checkpoint, Bytes tokenizer,
                                                const kernels::Kernels& kernels, const graph::Graph& graph,
                                                graph::Weights& weights);

  text::Extension extension;
  std::vector<std::byte> tokenizer;  // compiled, with the new tokens
  ExtraRows rows;
  bool is_input_only = false;
  std::uint64_t token_checksum = 0;
  std::uint64_t identity = 0;  // of the whole file
  std::uint64_t bytes = 0;     // of memory, all dirty
};

}  // namespace kinglet::vocabulary
