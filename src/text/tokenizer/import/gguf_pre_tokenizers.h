// The byte-level pre-tokenizers that a GGUF file can name in tokenizer.ggml.pre. The names are llama.cpp's.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer/import/tokenizer_spec.h"

namespace kinglet::text {

struct GgufPreTokenizer {
  std::vector<TokenizerSpec::Step> steps;
  bool nfc = false;
  bool ignore_merges = false;
  bool adds_bos = false;  // unless the file has add_bos_token
};

std::optional<GgufPreTokenizer> find_gguf_pre_tokenizer(std::string_view name);

}  // namespace kinglet::text
