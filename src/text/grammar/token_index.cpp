#include "text/grammar/token_index.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "text/utf8.h"

namespace kinglet::text::grammar {
namespace {

constexpr std::size_t kSamples = 128;

std::uint8_t plain_length(std::string_view bytes) {
  int length = 0;
  const bool is_all_plain = is_utf8(bytes) && skip_while(bytes, 0, [&](char32_t code) {
                                                ++length;
                                                return is_plain(code);
                                              }) == bytes.size();
  return static_cast<std::uint8_t>(is_all_plain && length <= UINT8_MAX ? length : 0);
}

}  // namespace

TokenIndex::TokenIndex(const Tokenizer& tokenizer, int vocabulary)
    : tokenizer_(tokenizer), plain_lengths_(vocabulary) {
  std::vector<Token> tokens;
  for (Token token = 0; token < vocabulary; ++token) {
    if (!is_indexed(token)) continue;
    tokens.push_back(token);
    plain_lengths_[token] = plain_length(tokenizer.bytes(token));
  }
  std::ranges::sort(tokens, {}, [&](Token token) { return tokenizer.bytes(token); });
  all_ = make_entries(tokens);
  for (std::size_t index = 0; index < tokens.size(); index += tokens.size() / kSamples + 1)
    samples_.emplace_back(tokenizer.bytes(tokens[index]));
  std::erase_if(tokens, [&](Token token) { return plain_lengths_[token] > 0; });
  not_plain_ = make_entries(tokens);
}

bool TokenIndex::is_indexed(Token token) const {
  const std::size_t size = tokenizer_.bytes(token).size();
  return size > 0 && size <= Matcher::kMaxTried && !tokenizer_.is_hidden(token);
}

// Under an eighth of a real vocabulary is not plain.
std::size_t TokenIndex::bytes(int vocabulary) { return vocabulary * (sizeof(Entry) + 2); }

std::vector<TokenIndex::Entry> TokenIndex::make_entries(std::span<const Token> tokens) const {
  std::vector<Entry> entries(tokens.size());
  for (std::size_t index = tokens.size(); index-- > 0;) {
    const std::string_view bytes = tokenizer_.bytes(tokens[index]);
    const std::string_view before = index > 0 ? tokenizer_.bytes(tokens[index - 1]) : "";
    const auto shared = static_cast<std::uint32_t>(
        std::mismatch(bytes.begin(), bytes.end() - 1, before.begin(), before.end()).first - bytes.begin());
    auto next = static_cast<std::uint32_t>(index + 1);
    while (next < entries.size() && entries[next].shared > shared) next = entries[next].next;
    entries[index] = {static_cast<std::uint32_t>(tokens[index]), static_cast<std::uint8_t>(bytes[shared]),
                      shared, next};
  }
  return entries;
}

void TokenIndex::walk(std::span<const Entry> entries, Matcher& matcher,
                      FunctionRef<bool(Token)> visit) const {
  const int start = matcher.tried();
  for (std::size_t index = 0; index < entries.size();) {
    const Entry entry = entries[index++];
    matcher.rewind_to(start + static_cast<int>(entry.shared));
    if (!matcher.try_byte(static_cast<char>(entry.byte))) {
      index = entry.next;
      continue;
    }
    const std::string_view bytes = tokenizer_.bytes(entry.token);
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

// Beside a short string, another parse may allow longer tokens, so then the table does not decide.
void TokenIndex::mark_allowed(Matcher& matcher, std::span<std::uint8_t> allowed) const {
  const int run = std::min(matcher.max_plain_run(), int{UINT8_MAX});
  const auto max_run = static_cast<std::uint8_t>(run == UINT8_MAX || matcher.parses() == 1 ? run : 0);
  if (max_run == 0) {
    std::memset(allowed.data(), 0, allowed.size());
  } else {
    std::ranges::transform(plain_lengths_, allowed.begin(), [max_run](std::uint8_t length) {
      return static_cast<std::uint8_t>(static_cast<std::uint8_t>(length - 1) < max_run);
    });
  }
  walk(max_run > 0 ? not_plain_ : all_, matcher, [&](Token token) {
    allowed[token] = 1;
    return true;
  });
}

bool TokenIndex::allows_many(Matcher& matcher) const {
  constexpr int kEnough = 3;
  if (matcher.max_plain_run() > 0) return true;
  int found = 0;
  for (const std::string& sample : samples_) {
    found += matcher.try_bytes(sample) ? 1 : 0;
    matcher.rewind_to(0);
    if (found == kEnough) return true;
  }
  return false;
}

// Most tokens that fail do so at their first byte, so those bytes are remembered.
void TokenIndex::mark_best(Matcher* matcher, const kernels::FloatKernels& floats,
                           std::span<const float> scores, std::span<tensor::Scored> best,
                           std::span<std::uint8_t> allowed) const {
  std::array<bool, 256> is_refused{};
  const int max_run = matcher != nullptr ? matcher->max_plain_run() : 0;
  const std::size_t count = tensor::top_k(floats, scores, best, [&](Token token) {
    if (max_run > 0 && plain_lengths_[token] > 0 && plain_lengths_[token] <= max_run) return true;
    const std::string_view bytes = tokenizer_.bytes(token);
    if (matcher == nullptr || bytes.empty()) return matcher == nullptr;
    bool& refuses_first = is_refused[static_cast<unsigned char>(bytes[0])];
    if (refuses_first || !is_indexed(token)) return false;
    const bool is_allowed = matcher->try_bytes(bytes);
    refuses_first = matcher->tried() == 0;
    matcher->rewind_to(0);
    return is_allowed;
  });
  std::memset(allowed.data(), 0, allowed.size());
  for (const tensor::Scored& token : best.first(count)) allowed[token.index] = 1;
}

}  // namespace kinglet::text::grammar
