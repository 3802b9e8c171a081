#include "runtime/schema_drafts.h"

#include <array>

namespace kinglet::runtime {
namespace {

using text::grammar::Matcher;

constexpr std::size_t kMaxForcedTokens = 48;  // with more to choose from, the grammar predicts too little
constexpr float kForcedShare = 0.9F;
// A model spells text as its tokenizer does, which is seldom with a token that a longer one could replace.
constexpr float kPrefixWeight = 1.0F / 32;

void add_forced_tokens(const LoadedModel& model, Matcher& matcher, speculative::Candidates& candidates) {
  if (matcher.max_plain_run() > 0 || matcher.is_in_number()) return;
  std::array<Drafter::Guess, kMaxForcedTokens + 1> allowed{};
  std::size_t count = 0;
  std::string_view previous;
  model.token_index().for_each_allowed(matcher, [&](Token token) {
    const std::string_view bytes = model.tokenizer().bytes(token);
    if (bytes.find_first_not_of(" \t\r\n") == std::string_view::npos) return true;  // seldom forced
    if (count > 0 && bytes.starts_with(previous)) allowed[count - 1].confidence = kPrefixWeight;
    previous = bytes;
    allowed[count++] = {token, 1};
    return count <= kMaxForcedTokens;
  });
  if (count > kMaxForcedTokens) return;
  float total = 0;
  for (const Drafter::Guess& guess : std::span(allowed).first(count)) total += guess.confidence;
  const float share = kForcedShare * std::max(1 - candidates.total(), 0.0F);
  for (const Drafter::Guess& guess : std::span(allowed).first(count))
    candidates.add({guess.token, share * guess.confidence / total});
}

}  // namespace

void constrain_drafts(const LoadedModel& model, Matcher& matcher, std::span<const Token> drafted,
                      speculative::Candidates& candidates) {
  const auto try_token = [&](Token token) { return matcher.try_bytes(model.tokenizer().bytes(token)); };
  if (std::ranges::all_of(drafted, try_token) && !matcher.must_end() &&
      matcher.tried() <= Matcher::kMaxTried / 2) {
    const int tried = matcher.tried();
    candidates.keep_if([&](Token token) {
      const bool is_allowed = model.is_end(token) ? matcher.may_end() : try_token(token);
      matcher.rewind_to(tried);
      return is_allowed;
    });
    add_forced_tokens(model, matcher, candidates);
  } else {
    candidates = {};
  }
  matcher.rewind_to(0);
}

}  // namespace kinglet::runtime
