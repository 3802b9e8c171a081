// A vocabulary pack: tokens added to a model, with their embedding and LM head rows.
// docs/reference/file-format.md describes its file.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "format/container.h"
#include "format/evaluation.h"
#include "graph/graph.h"
#include "text/tokenizer/extension.h"
#include "text/tokenizer/tokenizer.h"

namespace kinglet::vocabulary {

constexpr format::FileKind kPackFile = {9, 1, "vocabulary pack", "Copy or train it again"};

// Unquantized rows, so that they fit any quantization of the model.
struct TokenRows {
  std::vector<float> inputs;   // [token][hidden size]
  std::vector<float> outputs;  // the same. This and `biases` are empty for input-only tokens.
  std::vector<float> biases;   // [token]

  bool is_input_only() const { return outputs.empty(); }
  void round_to_bf16();  // as saving and loading would
};

struct Pack {
  text::Extension extension;
  TokenRows rows;
  std::uint64_t token_checksum = 0;  // from token_checksum_of()
};

// A checksum of the new tokens' bytes. It is stable across versions of the compiled tokenizer.
std::uint64_t token_checksum_of(const text::Tokenizer& extended, const text::Extension& extension);

void write_pack(const std::filesystem::path& path, const std::string& checkpoint, const Pack& pack,
                const format::Evaluation& evaluation);
// Verifies the checksums and values, but not that the merge pairs are valid.
Pack read_pack(const format::Container& file, const std::string& checkpoint, const graph::Graph& graph);

}  // namespace kinglet::vocabulary
