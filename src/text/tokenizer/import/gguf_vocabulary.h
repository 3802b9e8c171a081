// Imports the tokenizer of a GGUF file. GGUF only names its pre-tokenizer, so only known names are accepted.
#pragma once

#include <cstddef>
#include <vector>

#include "format/gguf/file.h"

namespace kinglet::text {

std::vector<std::byte> compile_gguf_tokenizer(const format::gguf::File& file);

}  // namespace kinglet::text
