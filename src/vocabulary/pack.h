// A vocabulary pack: new tokens and their rows. docs/file-format.md describes its file.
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

// Plain rows, so that they fit any packing of the model.
struct TokenRows {
  std::vector<float> inputs;   // [token][hidden size]
  std::vector<float> outputs;  // the same. These two are empty if the tokens are only read.
  std::vector<float> biases;   // [token]

  bool is_input_only() const { return outputs.empty(); }
  void round();  // as a trip through the file would
};

struct Pack {
  text::Extension extension;
  TokenRows numbers;
  std::uint64_t spelling = 0;  // as spelling_of() gave it
};

// A checksum of the new tokens' bytes. It holds across versions of the compiled tokenizer.
std::uint64_t spelling_of(const text::Tokenizer& extended, const text::Extension& extension);

void write_pack(const std::filesystem::path& path, const std::string& checkpoint, const Pack& pack,
                const format::Evaluation& evaluation);
// Checks every byte, but not the pairs.
Pack read_pack(const format::Container& file, const std::string& checkpoint, const graph::Graph& graph);

}  // namespace kinglet::vocabulary
