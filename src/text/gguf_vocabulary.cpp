#include "text/gguf_vocabulary.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/json_value.h"
#include "format/gguf/model.h"
#include "format/hub_file.h"
#include "text/tokenizer_compiler.h"
#include "text/tokenizer_spec.h"
#include "text/utf8.h"

namespace kinglet::text {
namespace {

using format::gguf::File;
using Kind = SplitStep::Kind;

enum TokenType { kNormal = 1, kUnknown = 2, kControl = 3, kUserDefined = 4, kUnused = 5 };

std::string key_of(const char* name) { return std::string("tokenizer.ggml.") + name; }

const Json& list_of(const File& file, const char* name, bool (Json::*is_item)() const noexcept,
                    std::size_t size = 0) {
  const Json& list = file[key_of(name)];
  if (!list.is_array() || !std::ranges::all_of(list, is_item) || (size > 0 && list.size() != size))
    format::fail_field(file.name(), key_of(name), "a whole list of the right type", list);
  return list;
}

bool flag(const File& file, const char* name, bool otherwise) {
  return file[key_of(name)].is_null() ? otherwise : file[key_of(name)] == true;
}

std::string word_pattern(std::string_view digits) {
  return fmt::format(
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
      digits);
}

// Returns whether texts start with a BOS unless the file says otherwise.
bool read_byte_level(const File& file, TokenizerSpec& spec) {
  const std::string rules = file.text(key_of("pre"));
  const bool is_llama3 = rules == "llama-bpe" || rules == "llama3" || rules == "llama-v3" || rules == "lfm2";
  if (is_llama3 || rules == "smaug-bpe") {
    spec.steps = {{Kind::kIsolateMatches, word_pattern(R"(\p{N}{1,3})")}};
    spec.ignore_merges = true;
  } else if (rules == "qwen2") {
    spec.steps = {{Kind::kIsolateMatches, word_pattern(R"(\p{N})")}};
    spec.nfc = true;
  } else if (rules == "smollm" || rules == "gpt-2") {
    if (rules == "smollm") spec.steps = {{Kind::kEachDigit}};
    spec.steps.push_back({Kind::kIsolateMatches, std::string(kGpt2Pattern)});
  } else {
    file.refuse(key_of("pre"), "only llama-bpe, qwen2, smollm, smaug-bpe, lfm2 and gpt-2 are known");
  }
  for (const Json& merge : list_of(file, "merges", &Json::is_string)) {
    const auto& line = merge.get_ref<const std::string&>();
    const std::size_t space = line.find(' ', 1);
    if (space == std::string::npos)
      format::fail_field(file.name(), key_of("merges"), "pairs of tokens", merge);
    spec.merges.emplace_back(line.substr(0, space), line.substr(space + 1));
  }
  return is_llama3;
}

// SentencePiece joins whichever two neighbours make the piece with the highest score.
void read_pieces(const File& file, const Json& tokens, const Json& types, TokenizerSpec& spec) {
  spec.by_characters = spec.byte_fallback = spec.fuse_unknown = true;
  spec.prepends_space = spec.strips_space = flag(file, "add_space_prefix", true);
  const auto scores = list_of(file, "scores", &Json::is_number, tokens.size()).get<std::vector<float>>();
  if (std::ranges::any_of(scores, [](float score) { return std::isnan(score); }))
    fail(ErrorCode::kDamaged, "{}: a token's score is not a number. Download it again.", file.name());
  std::vector<Token> ids(tokens.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::sort(ids, {}, [&](Token id) { return std::pair(-scores[id], id); });
  for (const Token id : ids) {
    const auto& piece = tokens[id].get_ref<const std::string&>();
    if ((types[id] != kNormal && types[id] != kUserDefined) || piece.size() > kMaxAddedTokenBytes) continue;
    for (std::size_t cut = piece.size(); cut-- > 1;) {
      if (spec.vocabulary.contains(piece.substr(0, cut)) && spec.vocabulary.contains(piece.substr(cut)))
        spec.merges.emplace_back(piece.substr(0, cut), piece.substr(cut));
    }
    if (spec.merges.size() > kMaxMerges)
      fail(ErrorCode::kTooLarge, "{} makes more than {} merges", file.name(), with_commas(kMaxMerges));
  }
}

// Some exporters give these the type of ordinary pieces.
bool marks_a_turn(std::string_view piece) {
  return piece == "<start_of_turn>" || piece == "<|im_start|>" ||
         std::ranges::count(format::gguf::kEndings, piece) > 0;
}

void add_id(const File& file, const char* name, std::size_t tokens, std::vector<Token>& ids) {
  const Json& id = file[key_of(name)];
  if (!id.is_number_integer() || id < 0 || id >= tokens)
    format::fail_field(file.name(), key_of(name), "a token's id", id);
  ids.push_back(id.get<Token>());
}

}  // namespace

std::vector<std::byte> compile_gguf_tokenizer(const File& file) {
  const std::string model = file.text(key_of("model"));
  if (model != "gpt2" && model != "llama") file.refuse(key_of("model"), "only gpt2 and llama are supported");
  const Json& tokens = list_of(file, "tokens", &Json::is_string);
  const Json& types = list_of(file, "token_type", &Json::is_number_integer, tokens.size());
  TokenizerSpec spec;
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    const auto& piece = tokens[id].get_ref<const std::string&>();
    if (!is_utf8(piece))
      fail(ErrorCode::kDamaged, "{}: token {} is not UTF-8. Download it again.", file.name(), id);
    if (piece.empty() || types[id] == kUnused ||
        !spec.vocabulary.emplace(piece, static_cast<Token>(id)).second)
      continue;
    if (types[id] == kUnknown) spec.unknown = piece;
    const bool is_special = types[id] == kUnknown || types[id] == kControl || marks_a_turn(piece);
    if (is_special || types[id] == kUserDefined)
      spec.added.push_back({piece, is_special ? AddedToken::kSpecial : 0});
  }
  if (spec.vocabulary.empty()) fail(ErrorCode::kDamaged, "{} has no tokens", file.name());
  if (model == "llama") read_pieces(file, tokens, types, spec);
  const bool has_bos = model == "llama" || read_byte_level(file, spec);
  if (flag(file, "add_bos_token", has_bos)) add_id(file, "bos_token_id", tokens.size(), spec.prefix);
  if (flag(file, "add_eos_token", false)) add_id(file, "eos_token_id", tokens.size(), spec.suffix);
  return about(file.name(), [&] { return compile_tokenizer(spec); });
}

}  // namespace kinglet::text
