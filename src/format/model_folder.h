// Reads a Hugging Face folder's config, tokenizer, chat template and other metadata: all but the weights.
// Texts are returned without a byte-order mark and with "\n" line ends.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kinglet/types.h"

namespace kinglet::format {

// The other JSON files are held to kMaxJsonFileBytes.
constexpr std::uint64_t kMaxTokenizerBytes = 256'000'000;
constexpr std::uint64_t kMaxTemplateFileBytes = 1'000'000;

constexpr std::array<std::string_view, 7> kStandardTokens = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

struct ModelFolder {
  std::string config;     // config.json, a JSON object
  std::string tokenizer;  // tokenizer.json, a JSON object
  // From the first of chat_template.jinja, tokenizer_config.json and chat_template.json that has one. Of
  // several named templates, the one called "default".
  std::optional<std::string> chat_template;
  std::map<std::string, std::string> special_tokens;  // a template's variables: "bos_token" -> "<s>"
  std::vector<Token> end_tokens;  // every eos_token_id of config.json and generation_config.json, sorted
  std::string license;            // from the YAML front matter of README.md, if any
  std::string hub_name;           // these two only for a folder in the hub's cache
  std::string revision;
  SamplingOptions sampling;
};

ModelFolder read_model_folder(const std::filesystem::path& folder);

}  // namespace kinglet::format
