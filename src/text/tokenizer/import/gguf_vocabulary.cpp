// Imports the tokenizer of a GGUF file. Declared in tokenizer_compiler.h.

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/json_value.h"
#include "format/gguf/model.h"
#include "format/hub_file.h"
#include "text/tokenizer/import/gguf_pre_tokenizers.h"
#include "text/tokenizer/import/tokenizer_compiler.h"
#include "text/tokenizer/import/tokenizer_spec.h"
#include "text/utf8.h"

namespace kinglet::text {
namespace {

using format::gguf::File;

enum TokenType { kNormal = 1, kUnknown = 2, kControl = 3, kUserDefined = 4, kUnused = 5, kByte = 6 };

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

void read_merges(const File& file, TokenizerSpec& spec) {
  for (const Json& merge : list_of(file, "merges", &Json::is_string)) {
    const auto& line = merge.get_ref<const std::string&>();
    const std::size_t space = line.find(' ', 1);
    if (space == std::string::npos)
      format::fail_field(file.name(), key_of("merges"), "pairs of tokens", merge);
    spec.merges.emplace_back(line.substr(0, space), line.substr(space + 1));
  }
}

// Returns whether texts start with a BOS unless the file says otherwise.
bool read_byte_level(const File& file, TokenizerSpec& spec) {
  const std::string name = file.text(key_of("pre"));
  if (name.empty()) {
    fail(
        ErrorCode::kUnsupported,
        "{} has no tokenizer.ggml.pre, so it does not say how text is split. Convert it again with a current "
        "llama.cpp, or use the model's Hugging Face folder.",
        file.name());
  }
  std::optional<GgufPreTokenizer> rules = find_gguf_pre_tokenizer(name);
  if (!rules)
    file.fail_unsupported(key_of("pre"),
                          "that pre-tokenizer is not supported. Use the model's Hugging Face folder");
  spec.steps = std::move(rules->steps);
  spec.nfc = rules->nfc;
  spec.ignore_merges = rules->ignore_merges;
  read_merges(file, spec);
  return rules->adds_bos;
}

// Derives BPE merges from scores: SentencePiece merges the pair that makes the highest-scoring piece.
void derive_merges(const File& file, const Json& tokens, const Json& types, TokenizerSpec& spec) {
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

// Some exporters give these turn markers the type of ordinary pieces.
bool is_turn_marker(std::string_view piece) {
  return piece == "<start_of_turn>" || piece == "<|im_start|>" ||
         std::ranges::count(format::gguf::kEndOfTurnTokens, piece) > 0;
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
  if (model != "gpt2" && model != "llama" && model != "gemma4")
    file.fail_unsupported(key_of("model"), "only gpt2, llama and gemma4 are supported");
  const Json& tokens = list_of(file, "tokens", &Json::is_string);
  const Json& types = list_of(file, "token_type", &Json::is_number_integer, tokens.size());
  // A template writes these two as text, so they must be added tokens whatever their type.
  const Json& bos = file[key_of("bos_token_id")];
  const Json& eos = file[key_of("eos_token_id")];
  TokenizerSpec spec;
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    const auto& piece = tokens[id].get_ref<const std::string&>();
    if (!is_utf8(piece))
      fail(ErrorCode::kDamaged, "{}: token {} is not UTF-8. Download it again.", file.name(), id);
    if (piece.empty() || types[id] == kUnused ||
        !spec.vocabulary.emplace(piece, static_cast<Token>(id)).second)
      continue;
    if (types[id] == kUnknown) spec.unknown = piece;
    const bool is_special = types[id] == kUnknown || types[id] == kControl || is_turn_marker(piece) ||
                            ((id == bos || id == eos) && types[id] != kByte && !is_one_character(piece));
    if (is_special || types[id] == kUserDefined)
      spec.added.push_back({piece, is_special ? AddedToken::kSpecial : 0});
  }
  if (spec.vocabulary.empty()) fail(ErrorCode::kDamaged, "{} has no tokens", file.name());
  if (model != "gpt2") {
    spec.char_level = spec.byte_fallback = spec.fuse_unknown = true;
    spec.prepends_space = spec.strips_space = flag(file, "add_space_prefix", model == "llama");
  }
  if (model == "llama") derive_merges(file, tokens, types, spec);
  if (model == "gemma4") read_merges(file, spec);
  const bool has_bos = model != "gpt2" || read_byte_level(file, spec);
  if (flag(file, "add_bos_token", has_bos)) add_id(file, "bos_token_id", tokens.size(), spec.prefix);
  if (flag(file, "add_eos_token", false)) add_id(file, "eos_token_id", tokens.size(), spec.suffix);
  // llama.cpp adds the BOS to a chat itself, so exporters may take it out of the template.
  spec.prefixes_chats = !spec.prefix.empty();
  return with_error_prefix(file.name(), [&] { return compile_tokenizer(spec); });
}

}  // namespace kinglet::text
