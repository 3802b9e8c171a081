// Imports the tokenizer of a Hugging Face folder. Like AutoTokenizer, it adds the tokens that the other files
// list to those of tokenizer.json, and lets them override its flags.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>
#include <vector>

namespace kinglet::text {

// `tokenizer_json` is the text of the folder's tokenizer.json.
std::vector<std::byte> compile_folder_tokenizer(const std::filesystem::path& folder,
                                                std::string_view tokenizer_json);

}  // namespace kinglet::text
