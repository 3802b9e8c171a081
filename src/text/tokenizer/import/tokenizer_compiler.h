// Compiles tokenizer.json, or a TokenizerSpec, into flat TokenizerTables. Runs once, when a model is packed.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace kinglet::text {

struct TokenizerSpec;

// Returns the bytes that Tokenizer opens. A setting that is not implemented and would change the ids fails
// with kUnsupported, by name. Error messages leave the file's name to the caller.
std::vector<std::byte> compile_tokenizer(std::string_view tokenizer_json);
std::vector<std::byte> compile_tokenizer(const TokenizerSpec& spec);

}  // namespace kinglet::text
