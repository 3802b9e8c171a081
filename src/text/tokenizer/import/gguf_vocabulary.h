// The tokenizer in a GGUF file. That names its rules and does not hold them, so only known ones are accepted.
#pragma once

#include <cstddef>
#include <vector>

#include "format/gguf/file.h"

namespace kinglet::text {

std::vector<std::byte> compile_gguf_tokenizer(const format::gguf::File& file);

}  // namespace kinglet::text
