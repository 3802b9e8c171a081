#include "text/grammar/token_index.h"

#include <algorithm>

#include "text/utf8.h"

namespace kinglet::text::grammar {
namespace {

std::uint8_t plain_length(std::string_view bytes) {
  int length = 0;
  for (const char byte : bytes) {
    const auto code = static_cast<std::uint8_t>(byte);
    if (code < ' ' || byte == '"' || byte == '\\' || byte == '>' || byte == '\'' || byte == ']') return 0;
    if ((code & 0xC0U) != 0x80U) ++length;
  }
  return static_cast<std::uint8_t>(length <= UINT8_MAX && is_utf8(bytes) ? length : 0);
}

}  // namespace

TokenIndex::TokenIndex(const Tokenizer& tokenizer, int vocabulary)
    : tokenizer_(tokenizer), plain_lengths_(vocabulary) {
  std::vector<Token> tokens;
  for (Token token = 0; token < vocabulary; ++token) {
    const std::string_view bytes = tokenizer.bytes(token);
    if (bytes.empty() || bytes.size() > Matcher::kMaxTried || tokenizer.is_hidden(token)) continue;
    tokens.push_back(token);
    plain_lengths_[token] = plain_length(bytes);
  }
  std::ranges::sort(tokens, {}, [&](Token token) { return tokenizer.bytes(token); });
  all_ = make_entries(tokens);
  std::erase_if(tokens, [&](Token token) { return plain_lengths_[token] > 0; });
  not_plain_ = make_entries(tokens);
}

// Under an eighth of a real vocabulary is not plain.
std::size_t TokenIndex::bytes(int vocabulary) { return vocabulary * (sizeof(Entry) + 2); }

std::vector<TokenIndex::Entry> TokenIndex::make_entries(std::span<const Token> tokens) const {
  std::vector<Entry> entries(tokens.size());
  for (std::size_t index = tokens.size(); index-- > 0;) {
    const std::string_view bytes = tokenizer_.bytes(tokens[index]);
    const std::string_view before = index > 0 ? tokenizer_.bytes(tokens[index - 1]) : "";
    const auto shared = static_cast<std::uint32_t>(std::ranges::mismatch(bytes, before).in1 - bytes.begin());
    auto next = static_cast<std::uint32_t>(index + 1);
    while (next < entries.size() && entries[next].shared >= shared) next = entries[next].next;
    entries[index] = {tokens[index], shared, next};
  }
  return entries;
}

void TokenIndex::walk(std::span<const Entry> entries, Matcher& matcher,
                      FunctionRef<bool(Token)> visit) const {
  const int start = matcher.tried();
  for (std::size_t index = 0; index < entries.size();) {
    const Entry entry = entries[index++];
    const std::string_view bytes = tokenizer_.bytes(entry.token);
    matcher.rewind_to(start + static_cast<int>(entry.shared));
    auto taken = static_cast<std::size_t>(matcher.tried() - start);
    while (taken < bytes.size() && matcher.try_byte(bytes[taken])) ++taken;
    if (taken == bytes.size()) {
      if (!visit(entry.token)) break;
    } else {
      while (index < entries.size() && entries[index].shared > taken) index = entries[index].next;
    }
  }
  matcher.rewind_to(start);
}

// If a short string and a long enum literal are both possible, the literal can only be generated in tokens
// that are short enough for the string.
void TokenIndex::mark_allowed(Matcher& matcher, std::span<std::uint8_t> allowed) const {
  const auto max_run = static_cast<std::uint8_t>(std::min(matcher.max_plain_run(), int{UINT8_MAX}));
  std::ranges::transform(plain_lengths_, allowed.begin(), [max_run](std::uint8_t length) {
    return static_cast<std::uint8_t>(static_cast<std::uint8_t>(length - 1) < max_run);
  });
  walk(max_run > 0 ? not_plain_ : all_, matcher, [&](Token token) {
    allowed[token] = 1;
    return true;
  });
}

}  // namespace kinglet::text::grammar
