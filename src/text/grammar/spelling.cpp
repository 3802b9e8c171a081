#include "text/grammar/spelling.h"

#include <utf8proc.h>

#include "text/utf8.h"

namespace kinglet::text::grammar {
namespace {

constexpr std::size_t kMaxWordBytes = 96;
// Past either of these, in tokens, the spelling is left to the model.
constexpr int kMaxFollowers = 128;
constexpr int kMaxLookahead = 6;

// No pre-tokenizer cuts inside a character, and none has merges across a cut that it makes between letters.
bool may_be_letter(const Utf8Sequence& character) {
  return character.state != Utf8Sequence::State::kValid ||
         utf8proc_category_string(static_cast<utf8proc_int32_t>(character.code_point))[0] == 'L';
}

}  // namespace

SpellingCheck::SpellingCheck(const Tokenizer& tokenizer)
    : tokenizer_(&tokenizer), encoder_(tokenizer.word_encoder()) {
  encoder_.reserve(kMaxWordBytes);
  word_.reserve(kMaxWordBytes);
  tokens_.reserve(kMaxWordBytes * kMetaspace.size());
}

// Whether the tokenizer starts with `token` when `next` follows its text.
bool SpellingCheck::begins(Token token, std::string_view next) {
  const std::string_view bytes = tokenizer_->bytes(token);
  if (bytes.size() + next.size() > kMaxWordBytes) return true;
  tokens_.clear();
  encoder_.encode(word_.assign(bytes).append(next), tokens_);
  return !tokens_.empty() && tokens_[0] == token;
}

// A list of tokens is a word's encoding exactly if each adjacent pair is that of its own text. So this
// searches for such pairs, from `token`, whose bytes the matcher has tried, to the end of the word.
bool SpellingCheck::has_spelling(const TokenIndex& index, Matcher& matcher, Token token, int depth) {
  if (depth == kMaxLookahead || matcher.may_end() || !may_be_letter(last_sequence(tokenizer_->bytes(token))))
    return true;
  bool found = false;
  index.for_each_allowed(matcher, [&](Token follower) {
    const std::string_view next = tokenizer_->bytes(follower);
    found = ++followers_ > kMaxFollowers || !may_be_letter(first_sequence(next)) ||
            (begins(token, next) && has_spelling(index, matcher, follower, depth + 1));
    return !found;
  });
  return found || !begins(token, "");  // an added token is not BPE's to judge
}

bool SpellingCheck::is_odd(const TokenIndex& index, Matcher& matcher, Token token) {
  const std::string_view bytes = tokenizer_->bytes(token);
  followers_ = 0;
  const bool is_odd = !bytes.empty() && matcher.try_bytes(bytes) && !has_spelling(index, matcher, token, 0);
  matcher.rewind_to(0);
  return is_odd;
}

}  // namespace kinglet::text::grammar
