#include "text/tokenizer/import/gguf_pre_tokenizers.h"

#include <array>
#include <string>

#include "base/split.h"

namespace kinglet::text {
namespace {

enum Option { kNfc = 1, kIgnoreMerges = 2, kBos = 4 };

struct Family {
  std::string_view names;  // separated by spaces
  int options;
  // Each pattern splits the pieces that the one before made. "@x" stands for a part in kParts.
  std::array<std::string_view, 6> patterns;
};

// This pattern is special-cased to run without PCRE2.
constexpr std::string_view kEachDigit = R"(\p{N})";

constexpr std::pair<char, std::string_view> kParts[] = {
    {'c', "(?i:'s|'t|'re|'ve|'m|'ll|'d)"},
    {'b', R"([^\r\n\p{L}\p{N}]?)"},  // before a word
    {'p', R"( ?[^\s\p{L}\p{N}]+)"},
    {'s', R"(\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {'u', R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])"},
    {'l', R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])"},
};

constexpr std::string_view kLlama3 = R"(@c|@b\p{L}+|\p{N}{1,3}|@p[\r\n]*|@s)";
constexpr std::string_view kQwen2 = R"(@c|@b\p{L}+|\p{N}|@p[\r\n]*|@s)";
constexpr std::string_view kGpt4o = R"(@b@u*@l+@c?|@b@u+@l*@c?|\p{N}{1,3}|@p[\r\n/]*|@s)";
constexpr std::string_view kBloom = " ?[^(\\s|.,!?\u2026\u3002\uFF0C\u3001\u0964\u06D4\u060C)]+";
constexpr std::string_view kThreeDigits = "[0-9][0-9][0-9]";
constexpr std::string_view kDeepSeekCjk = "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+";
constexpr std::string_view kDeepSeekLetters =
    "\\s?[A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-\u02AF\u0370-"
    "\u0373\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1\u03A3-\u03F5\u03F7-\u0481"
    "\u048A-\u052F\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD\u1C90-\u1CBA\u1CBD-\u1CBF\u1D00-"
    "\u1D2B\u1D6B-\u1D77\u1D79-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D\u1F20-\u1F45\u1F48-\u1F4D\u1F50-\u1F57"
    "\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D\u1F80-\u1FB4\u1FB6-\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3"
    "\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2-\u1FF4\u1FF6-\u1FFC\u2102\u2107\u210A-\u2113\u2115\u2119-\u211D\u2124"
    "\u2126\u2128\u212A-\u212D\u212F-\u2134\u2139\u213C-\u213F\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B"
    "\u2C7E-\u2CE4\u2CEB-\u2CEE\u2CF2\u2CF3\uA640-\uA66D\uA680-\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-"
    "\uA78E\uAB70-\uABBF\uFB00-\uFB06\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A\U00010400-\U0001044F\U000104B0"
    "-\U000104D3\U000104D8-\U000104FB\U00010C80-\U00010CB2\U00010CC0-\U00010CF2\U000118A0-\U000118DF"
    "\U0001E900-\U0001E943]+";

constexpr Family kFamilies[] = {
    {"llama3 llama-v3 llama-bpe falcon3 falcon-h1 pixtral midm-2.0 lfm2 jina-v5-nano",
     kIgnoreMerges | kBos,
     {kLlama3}},
    {"smaug-bpe", kIgnoreMerges, {kLlama3}},
    {"dbrx glm4 chatglm-bpe", 0, {kLlama3}},
    {"qwen2 deepseek-r1-qwen", kNfc, {kQwen2}},
    {"kormo f2llmv2 megrez stablelm2 hunyuan solar-open grok-2 bailingmoe bailingmoe2 llada-moe",
     0,
     {kQwen2}},
    {"laguna", 0, {R"([^\n]+|\n+)", kQwen2}},
    {"qwen35", kNfc, {R"(@c|@b[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|@s)"}},
    {"seed-coder", 0, {R"(@c|@b\p{L}+|\p{N}|@p|@s)"}},
    {"minicpm5", kIgnoreMerges, {R"(\p{N}{1,3})", R"(@c|@b\p{L}+|\p{N}+|@p[\r\n]*|@s)"}},
    {"jais-2",
     0,
     {R"(@c|@b\p{L}+|\p{N}{1,3}|@p[\r\n]*|\s*[\r\n]+|)"
      R"((?:\s{512}|\s{256}|\s{128}|\s{64}|\s{32}|\s{16}|\s{8}|\s{4}|\s{1,2})(?!\S)|\s)"}},
    // Words with single spaces between them are one piece. A lazy run replaces the original's repeated group.
    {"exaone-moe", 0, {R"(@c|@b\p{L}[\p{L}\p{M} ]*?(?![\p{L}\p{M}]| \p{L})|\p{N}|@p[\r\n/]?|@s)"}},
    {"gpt-2 phi-2 jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code roberta-bpe gigachat a.x-4.0 "
     "mellum modern-bert exaone4 jais trillion granite-docling",
     0,
     {kGpt2Pattern}},
    {"mpt olmo", kNfc, {kGpt2Pattern}},
    {"smollm starcoder refact command-r codeshell exaone minerva-7b mellum2", 0, {kEachDigit, kGpt2Pattern}},
    {"falcon", 0, {R"([\p{P}$+<=>^~|`]+)", kGpt2Pattern, kThreeDigits}},
    {"default", 0, {R"([\p{P}$+<=>^~|]+)", kGpt2Pattern, R"(\p{N}+)", kThreeDigits}},
    {"chameleon",
     kBos,
     {"<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", R"([\t\n]|    |  )", kEachDigit, R"([\p{P}!-/:-@\[-`{-~])",
      kGpt2Pattern}},
    {"bloom poro-chat gpt3-finnish", 0, {kBloom}},
    {"viking", 0, {kBloom, kEachDigit}},
    {"tekken", kIgnoreMerges | kBos, {R"(@b@u*@l+|@b@u+@l*|\p{N}|@p[\r\n/]*|@s)"}},
    {"gpt-4o llama4 kanana2 talkie minimax-m2", 0, {kGpt4o}},
    {"granite-embed-multi-97m", kIgnoreMerges, {kGpt4o}},
    {"youtu",
     kIgnoreMerges,
     {"[\uAC00-\uD7A3\u3131-\u318E]+|[\uFF01\u2026\u201C\u201D\u2018\u2019\u2014\uFF1A\uFF1B\uFF0C\u3001-"
      "\u303F"
      "\uFE30-\uFE4F]+|[\u3105-\u312F]+|[\u4E00-\u9FA5\u3040-\u30FF]+",
      R"(@b@u*@l+@c?|@b@u+@l*@c?|\p{N}|@p[\r\n/]*|@s)"}},
    {"deepseek-llm",
     0,
     {R"([\r\n])", kDeepSeekLetters, "\\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+",
      R"(\s++(?!.))", kDeepSeekCjk, R"(\p{N}+)"}},
    {"deepseek-coder", 0, {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepSeekCjk, kEachDigit}},
    {"deepseek-v3 hunyuan-dense joyai-llm",
     0,
     {R"(\p{N}{1,3})", "[\u4E00-\u9FA5\u3040-\u30FF]+",
      R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|@s)"}},
};

std::string expanded(std::string_view short_form) {
  std::string pattern(short_form);
  for (const auto& [letter, part] : kParts) {
    const std::string name = {'@', letter};
    for (std::size_t at = 0; (at = pattern.find(name, at)) != std::string::npos; at += part.size())
      pattern.replace(at, name.size(), part);
  }
  return pattern;
}

bool has_name(const Family& family, std::string_view name) {
  for (std::string_view names = family.names; !names.empty();) {
    if (take_until(names, ' ') == name) return true;
  }
  return false;
}

}  // namespace

std::optional<GgufPreTokenizer> find_gguf_pre_tokenizer(std::string_view name) {
  for (const Family& family : kFamilies) {
    if (!has_name(family, name)) continue;
    GgufPreTokenizer found = {{},
                              (family.options & kNfc) != 0,
                              (family.options & kIgnoreMerges) != 0,
                              (family.options & kBos) != 0};
    for (const std::string_view pattern : family.patterns) {
      if (pattern == kEachDigit) {
        found.steps.push_back({SplitStep::Kind::kEachDigit});
      } else if (!pattern.empty()) {
        found.steps.push_back({SplitStep::Kind::kIsolateMatches, expanded(pattern)});
      }
    }
    return found;
  }
  return std::nullopt;
}

}  // namespace kinglet::text
