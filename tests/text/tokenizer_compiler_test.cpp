// Compiling tokenizer.json, what it refuses, and BPE merging against a naive implementation.
#include "text/tokenizer/import/tokenizer_compiler.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "support/seeded_property.h"
#include "support/support.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/tokenizer.h"

namespace kinglet::text {
namespace {

using ::testing::ElementsAre;
using testing::throws;
using Ids = std::vector<Token>;

// A small tokenizer.json. A later key replaces an earlier one, so both arguments can override. Each is empty
// or starts with a comma.
std::string file(const std::string& root_keys, const std::string& model_keys = "") {
  return R"({"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"])" + model_keys +
         R"(}, "pre_tokenizer": {"type": "ByteLevel"})" + root_keys + "}";
}

std::string with_split(const std::string& regex, const std::string& behavior = "Isolated") {
  return file(R"(, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Split", "behavior": ")" +
              behavior + R"(", "pattern": {"Regex": ")" + regex + R"("}}, {"type": "ByteLevel"}]})");
}

std::string with_template(const std::string& single) {
  return file(R"(, "post_processor": {"type": "TemplateProcessing", "special_tokens": {"s": {"ids": [9]}},
                                      "single": [)" +
              single + "]}");
}

template <class Text>
Ids encode(const std::string& json, const Text& text) {
  const std::vector<std::byte> compiled = compile_tokenizer(read_tokenizer_json(json));
  return Tokenizer(compiled).encode(text);
}

::testing::AssertionResult refused(const std::string& json, ErrorCode code, std::string_view words) {
  return throws([&] { compile_tokenizer(read_tokenizer_json(json)); }, code, words);
}

TEST(TokenizerCompiler, IgnoresLengthsLeftOverFromTraining) {
  EXPECT_EQ(compile_tokenizer(read_tokenizer_json(
                file(R"(, "truncation": {"max_length": 1}, "padding": {"strategy": {"Fixed": 8}})"))),
            compile_tokenizer(read_tokenizer_json(file(""))));
}

TEST(TokenizerCompiler, IgnoresABomAndCrlf) {
  EXPECT_EQ(compile_tokenizer(read_tokenizer_json("\xEF\xBB\xBF\r\n" + file("\r\n") + "\r\n")),
            compile_tokenizer(read_tokenizer_json(file(""))));
}

TEST(TokenizerCompiler, RefusesByNameWhatWouldChangeTheIds) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {file("", R"(, "type": "Unigram")"), "Unigram"},
      {file("", R"(, "byte_fallback": true)"), "byte_fallback"},
      {file("", R"(, "dropout": 0.1)"), "dropout"},
      {file("", R"(, "continuing_subword_prefix": "##")"), "continuing_subword_prefix"},
      {file("", R"(, "end_of_word_suffix": "</w>")"), "end_of_word_suffix"},
      {file(R"(, "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFKC"}]})"), "NFKC"},
      {file(R"(, "pre_tokenizer": {"type": "Metaspace"})"), "Metaspace"},
      {file(R"(, "pre_tokenizer": null)"), "must end with ByteLevel"},
      {file(R"(, "pre_tokenizer": {"type": "Sequence",
                                   "pretokenizers": [{"type": "ByteLevel"}, {"type": "Digits"}]})"),
       "must be the last"},
      {file(R"(, "post_processor": {"type": "RobertaProcessing"})"), "RobertaProcessing"},
      {file(R"(, "decoder": {"type": "WordPiece"})"), "WordPiece"},
      {file(R"(, "added_tokens": [{"content": "a", "special": true}])"), "also a byte"},
      {with_template(""), "sequence A"},
      {with_split("a", "MergedWithNext"), "MergedWithNext"},
      {with_split("a*"), "empty text"},
      {with_split("(a"), "does not compile"},
  };
  for (const auto& [json, words] : cases) EXPECT_TRUE(refused(json, ErrorCode::kUnsupported, words));
}

TEST(TokenizerCompiler, RefusesPatternsThatPcre2WouldReadDifferently) {
  for (const char* regex :
       {R"(\\w+)", R"(\\h)", R"(\\C)", R"(\\p{Han})", R"([^\\S])", R"([\\s-a])", "^a", "a$", "[a[b]]",
        "[a&&b]", "[]a]", "a{,2}", "a{1,2}+", "(?m:.)", "(?i:ss)", "(*ANY)a", "(a|b)+", R"(a\\)"}) {
    EXPECT_TRUE(refused(with_split(regex), ErrorCode::kUnsupported, "syntax")) << regex;
  }
}

TEST(TokenizerCompiler, SaysWhatIsMalformed) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "not valid JSON"},
      {"[]", "should be a JSON object"},
      {"{}", "model should be a JSON object, but is missing"},
      {file("", R"(, "vocab": {})"), "model.vocab is empty"},
      {file("", R"(, "vocab": {"a": -1})"), "whole number"},
      {file("", R"(, "vocab": {"a": 0, "b": 0})"), "two tokens have the id 0"},
      {file("", R"(, "merges": ["a b", "ab"])"), "at index 1"},
      {file("", R"(, "merges": [["a", 1]])"), "not two tokens"},
      {file("", R"(, "merges": ["b a"])"), R"(needs the token "ba")"},
      {file("", R"(, "unk_token": "?")"), "unk_token"},
      {file("", R"(, "ignore_merges": "yes")"), "model.ignore_merges"},
      {file(R"(, "added_tokens": [{"content": 3}])"), "added_tokens[0].content"},
      {with_template(R"({"SpecialToken": {"id": "s"}}, {"Sequence": {"id": "A"}})"), "the id 9"},
  };
  for (const auto& [json, words] : cases) EXPECT_TRUE(refused(json, ErrorCode::kDamaged, words));
}

TEST(TokenizerCompiler, HasLimits) {
  EXPECT_TRUE(refused(file("", R"(, "vocab": {"a": 4000000000})"), ErrorCode::kTooLarge, "2,097,152"));
  EXPECT_TRUE(refused(file(R"(, "added_tokens": [{"content": ")" + std::string(257, 'x') + R"("}])"),
                      ErrorCode::kTooLarge, "256 bytes"));
  EXPECT_TRUE(refused(with_split(std::string(4097, 'a')), ErrorCode::kTooLarge, "4096 bytes"));
  EXPECT_TRUE(refused(std::string(1000, '['), ErrorCode::kTooLarge, "nested"));
}

TEST(TokenizerCompiler, NumbersAddedTokensAsTokenizersDoes) {
  const std::string json =
      file(R"(, "added_tokens": [{"id": 50, "content": "<x>"}, {"id": 7, "content": "ab"},
                                                      {"id": 8, "content": ""}, {"id": 3, "content": "<y>"}])");
  EXPECT_THAT(encode(json, "<y>ab<x>"), ElementsAre(4, 2, 3));
}

TEST(Bpe, DropsAMissingByteOrWritesTheUnknownToken) {
  const std::string unknown = R"(, "vocab": {"a": 0, "b": 1, "ab": 2, "<unk>": 3}, "unk_token": "<unk>")";
  EXPECT_THAT(encode(file(""), "azzb"), ElementsAre(2));
  EXPECT_THAT(encode(file("", unknown), "azzb"), ElementsAre(0, 3, 3, 1));
  EXPECT_THAT(encode(file("", unknown + R"(, "fuse_unk": true)"), "azzb"), ElementsAre(0, 3, 1));
}

TEST(Bpe, MessagesCannotMergeIntoASpecialToken) {
  for (const char* model_keys : {"", R"(, "ignore_merges": true)"}) {
    const std::string json = file(R"(, "added_tokens": [{"content": "ab", "special": true}])", model_keys);
    EXPECT_THAT(encode(json, MarkedText{"abab", {{2, 4}}}), ElementsAre(2, 0, 1));
  }
}

using Merges = std::vector<std::pair<std::string, std::string>>;

std::vector<std::string> naive_bpe(const std::string& word, const Merges& merges) {
  std::vector<std::string> pieces;
  for (const char letter : word) pieces.emplace_back(1, letter);
  const auto apply = [&](const auto& merge) {
    const auto left = std::ranges::adjacent_find(
        pieces, [&](const auto& a, const auto& b) { return a == merge.first && b == merge.second; });
    if (left == pieces.end()) return false;
    *left += merge.second;
    pieces.erase(left + 1);
    return true;
  };
  for (std::size_t rank = 0; rank < merges.size();) rank = apply(merges[rank]) ? 0 : rank + 1;
  return pieces;
}

std::string file_with_merges(const std::vector<std::string>& tokens, const Merges& merges) {
  std::string keys = R"(, "vocab": {)";
  for (std::size_t id = 0; id < tokens.size(); ++id) keys += fmt::format(R"("{}": {},)", tokens[id], id);
  keys.back() = '}';
  keys += R"(, "merges": [)";
  for (const auto& [left, right] : merges) keys += fmt::format(R"(["{}", "{}"],)", left, right);
  keys.back() = ']';
  return file("", keys);
}

std::vector<std::string> windowed_bpe(const std::string& word, const std::string& json, std::size_t window) {
  const std::vector<std::byte> compiled = compile_tokenizer(read_tokenizer_json(json));
  const TokenizerTables tables = read_tables(compiled);
  const std::vector<bool> banned;
  Ids ids;
  WordEncoder(tables, banned, window).encode(word, ids);
  std::vector<std::string> pieces(ids.size());
  std::ranges::transform(ids, pieces.begin(), [&](Token id) { return tables.bytes(id); });
  return pieces;
}

TEST(Bpe, EqualsNaiveMergingForAnyRanksAndWindow) {
  EXPECT_TRUE(holds([] {
    std::vector<std::string> tokens = {"a", "b", "c"};
    Merges merges;
    for (std::size_t left = draw(1, 24); left > 0; --left) {
      const std::pair pair{draw_text(tokens, 1, 1), draw_text(tokens, 1, 1)};
      if (std::ranges::count(merges, pair) > 0) continue;
      // At any rank, even before the merges that make its parts.
      merges.insert(merges.begin() + static_cast<std::ptrdiff_t>(draw(0, merges.size())), pair);
      if (std::ranges::count(tokens, pair.first + pair.second) == 0)
        tokens.push_back(pair.first + pair.second);
    }
    const std::string word = draw_text(tokens, 1, 25);
    RC_ASSERT(windowed_bpe(word, file_with_merges(tokens, merges), draw(1, 12)) == naive_bpe(word, merges));
  }));
}

// Later pairs merge first, so each new letter re-pairs the whole word.
TEST(Bpe, ReachesBackAsFarAsAChangeSpreads) {
  const std::string word = "abcdefghijklmnopqrstuvwxy";
  std::vector<std::string> tokens = {"a"};
  Merges merges;
  for (std::size_t i = word.size() - 1; i > 0; --i) {
    merges.emplace_back(word.substr(i - 1, 1), word.substr(i, 1));
    tokens.insert(tokens.end(), {word.substr(i, 1), word.substr(i - 1, 2)});
  }
  EXPECT_EQ(windowed_bpe(word, file_with_merges(tokens, merges), 1), naive_bpe(word, merges));
}

}  // namespace
}  // namespace kinglet::text
