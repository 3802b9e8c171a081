// A GGUF model, turned back into what its Hugging Face folder held.
#pragma once

#include <memory>

#include "format/gguf/dialect.h"
#include "format/model_folder.h"
#include "format/named_tensors.h"

namespace kinglet::format::gguf {

// All but the tokenizer.
ModelFolder describe(const File& file);

// Borrows the file. The head size must be even.
std::unique_ptr<NamedTensors> tensors_of(const File& file, int head_size);

}  // namespace kinglet::format::gguf
