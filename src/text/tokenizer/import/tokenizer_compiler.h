// Compiles a tokenizer into flat TokenizerTables. Runs once, when a model is packed.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>
#include <vector>

#include "format/gguf/file.h"
#include "text/tokenizer/import/tokenizer_spec.h"

namespace kinglet::text {

// Returns the bytes that Tokenizer opens. A setting that is not implemented and would change the ids fails
// with kUnsupported, by name. Error messages leave the file's name to the caller.
std::vector<std::byte> compile_tokenizer(const TokenizerSpec& spec);

// `tokenizer_json` is the text of the folder's tokenizer.json.
std::vector<std::byte> compile_folder_tokenizer(const std::filesystem::path& folder,
                                                std::string_view tokenizer_json);

// GGUF only names its pre-tokenizer, so only known names are accepted.
std::vector<std::byte> compile_gguf_tokenizer(const format::gguf::File& file);

}  // namespace kinglet::text
