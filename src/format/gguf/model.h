// Presents a GGUF model as its Hugging Face folder: config.json, metadata, and transformers' tensor names.
#pragma once

#include <memory>

#include "format/gguf/dialect.h"
#include "format/model_folder.h"
#include "format/named_tensors.h"

namespace kinglet::format::gguf {

// The sizes that the order of a file's rows depends on, once they are validated.
struct HeadLayout {
  int layers = 0;
  int head_size = 0;
  // Of a gated delta net. The converter orders its value heads by their place in their key's group first.
  int key_heads = 0;
  int value_heads = 0;
  int value_size = 0;

  bool tiles_values() const { return value_heads > key_heads; }
};

// Files often name only one of the tokens that end a turn.
constexpr std::string_view kEndOfTurnTokens[] = {
    "<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<end_of_turn>", "<eos>"};

// The same fields as a ModelFolder has, without the tokenizer.
ModelDescription read_metadata(const File& file);

// Borrows the file. The head size must be even.
std::unique_ptr<NamedTensors> tensors_of(const File& file, const HeadLayout& heads);

// The config.json that the metadata stands for. The architecture's own code validates its values.
std::string config_of(const File& file);

}  // namespace kinglet::format::gguf
