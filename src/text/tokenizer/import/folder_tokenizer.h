// The tokenizer of a Hugging Face folder. AutoTokenizer adds to tokenizer.json the tokens that the other
// files list, and lets them override its flags.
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
