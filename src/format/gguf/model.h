// Presents a GGUF model as its Hugging Face folder: config.json, metadata, and transformers' tensor names.
#pragma once

#include <memory>

#include "format/gguf/dialect.h"
#include "format/gguf/head_layout.h"
#include "format/model_folder.h"
#include "format/named_tensors.h"

namespace kinglet::format::gguf {

// Files often name only one of the tokens that end a turn.
constexpr std::string_view kEndOfTurnTokens[] = {"<|im_end|>", "<|endoftext|>",   "<|eot_id|>",
                                                 "<|eom_id|>", "<|end_of_text|>", "<end_of_turn>",
                                                 "<eos>",      "<turn|>",         "<|tool_response>"};

// The same fields as a ModelFolder has, without the tokenizer.
ModelDescription read_metadata(const File& file);

// Borrows the file. The head size must be even.
std::unique_ptr<NamedTensors> tensors_of(const File& file, const HeadLayout& heads);

// The config.json that the metadata stands for. The architecture's own code validates its values.
std::string config_of(const File& file);

}  // namespace kinglet::format::gguf
