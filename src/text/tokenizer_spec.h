// What a tokenizer's source file says, free of that file's format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "text/tokenizer_tables.h"

namespace kinglet::text {

// The vocabulary and the merges spell each byte as one printable character, as GPT-2's do.
struct TokenizerSpec {
  struct Added {
    std::string content;
    std::uint32_t flags = 0;  // AddedToken's
  };

  struct Step {
    SplitStep::Kind kind = SplitStep::Kind::kEachDigit;
    std::string pattern{};
  };

  std::unordered_map<std::string, Token> vocabulary;
  std::vector<std::pair<std::string, std::string>> merges;  // by rank
  std::optional<std::string> unknown;
  bool fuse_unknown = false;
  bool ignore_merges = false;
  bool nfc = false;
  std::vector<Added> added;
  std::vector<Step> steps;
  std::vector<Token> prefix;
  std::vector<Token> suffix;
};

TokenizerSpec read_tokenizer_json(std::string_view text);

// Text from the file, quoted and cut so that it fits a one-line message.
std::string quoted_excerpt(std::string_view text);

}  // namespace kinglet::text
