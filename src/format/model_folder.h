// Reads a Hugging Face folder's config, tokenizer, chat template and other metadata: all but the weights.
// Texts are returned without a byte-order mark and with "\n" line ends.
#pragma once

#include <array>

#include "format/model_file.h"

namespace kinglet::format {

// The other JSON files are held to kMaxJsonFileBytes.
constexpr std::uint64_t kMaxTokenizerBytes = 256'000'000;
constexpr std::uint64_t kMaxTemplateFileBytes = 1'000'000;
constexpr std::size_t kMaxLicenseBytes = 200;

constexpr std::array<std::string_view, 7> kStandardTokens = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

// The chat template is from the first of chat_template.jinja, tokenizer_config.json and chat_template.json
// that has one; of several named templates, the one called "default". The end tokens are every eos_token_id
// of config.json and generation_config.json, sorted. The license is from the YAML front matter of README.md.
// Only a folder in the hub's cache has a source and a revision.
struct ModelFolder : ModelDescription {
  std::string tokenizer{};  // tokenizer.json, a JSON object
};

ModelFolder read_model_folder(const std::filesystem::path& folder);

}  // namespace kinglet::format
