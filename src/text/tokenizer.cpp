#include "text/tokenizer.h"

#include <algorithm>
#include <functional>
#include <string>

#include "base/error.h"
#include "text/bpe.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace kinglet::text {
namespace {

void check_text(std::string_view text, std::string_view what) {
  if (text.size() > Tokenizer::kMaxTextBytes) {
    fail(ErrorCode::kTooLarge, "{} is {} bytes long, but the tokenizer takes at most {}. Split it.", what,
         with_commas(text.size()), with_commas(Tokenizer::kMaxTextBytes));
  }
  require_utf8(text, what);
}

std::string marks_of(const MarkedText& prompt) {
  std::string marks;
  for (const auto& [begin, end] : prompt.from_messages) {
    if (begin < marks.size() || end < begin || end > prompt.text.size()) {
      fail(ErrorCode::kInvalidArgument, "a message's bytes {} to {} are out of order or outside the prompt",
           begin, end);
    }
    marks.resize(begin, 0);
    marks.resize(end, 1);
  }
  if (!marks.empty()) marks.resize(prompt.text.size(), 0);
  return marks;
}

}  // namespace

Tokenizer::Tokenizer(Bytes compiled, Jit jit)
    : tables_(read_tables(compiled)),
      raw_tokens_(tables_, AddedTokenFinder::Pass::kRaw),
      normalized_tokens_(tables_, AddedTokenFinder::Pass::kNormalized),
      pre_tokenizer_(tables_, jit),
      special_(tables_.size()) {
  for (const AddedToken& token : tables_.added) special_[token.id] = token.has(AddedToken::kSpecial);
}

std::vector<Token> Tokenizer::encode(std::string_view text) const {
  check_text(text, "the text");
  std::vector<Token> ids = encode_unwrapped({text});
  const auto prefix = tables_.prefix;
  if (ids.size() < prefix.size() || !std::equal(prefix.begin(), prefix.end(), ids.begin())) {
    ids.insert(ids.begin(), prefix.begin(), prefix.end());
  }
  ids.insert(ids.end(), tables_.suffix.begin(), tables_.suffix.end());
  return ids;
}

std::vector<Token> Tokenizer::encode(const MarkedText& prompt) const {
  check_text(prompt.text, "the prompt");
  const std::string marks = marks_of(prompt);
  return encode_unwrapped({prompt.text, marks});
}

std::vector<Token> Tokenizer::encode_unwrapped(MarkedView input) const {
  std::vector<Token> ids;
  // A special token may be in the BPE vocabulary too, and a message must not reach it by merges either.
  const std::vector<bool> none;
  WordEncoder words(tables_, input.marks.empty() ? none : special_);
  SplitPattern::Scratch scratch;

  const PreTokenizer::WordSink encode_word = [&](std::string_view word) { words.encode(word, ids); };
  const std::function<void(MarkedView)> encode_plain = [&](MarkedView plain) {
    pre_tokenizer_.split(plain.text, scratch, encode_word);
  };
  raw_tokens_.split(input, ids, [&](MarkedView raw) {
    if (tables_.has(TokenizerTables::kNfc)) {
      const Normalized normalized = to_nfc(raw);
      normalized_tokens_.split({normalized.text, normalized.marks}, ids, encode_plain);
    } else {
      normalized_tokens_.split(raw, ids, encode_plain);
    }
  });
  return ids;
}

std::string_view Tokenizer::bytes(Token token) const {
  return token >= 0 && token < size() ? tables_.bytes(token) : std::string_view();
}

bool Tokenizer::is_special(Token token) const { return token >= 0 && token < size() && special_[token]; }

std::optional<Token> Tokenizer::find(std::string_view content) const {
  if (content.empty()) return std::nullopt;  // what an unused id has
  for (const AddedToken& token : tables_.added) {
    if (tables_.string(token.content) == content) return token.id;
  }
  for (Token token = 0; token < size(); ++token) {
    if (tables_.bytes(token) == content) return token;
  }
  return std::nullopt;
}

}  // namespace kinglet::text
