#include "text/tokenizer/extension.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "text/tokenizer/tokenizer_tables.h"

namespace kinglet::text {
namespace {

struct Spellings {
  std::string strings;
  std::vector<std::uint32_t> starts;

  std::string_view of(Token token) const {
    return std::string_view(strings).substr(starts[token], starts[token + 1] - starts[token]);
  }
};

Spellings spell_all(const TokenizerTables& tables, const Extension& extension) {
  Spellings all = {{}, {0}};
  const auto add = [&](std::string_view bytes) {
    all.starts.push_back(static_cast<std::uint32_t>(all.strings.append(bytes).size()));
  };
  for (Token token = 0; token < extension.first; ++token)
    add(token < tables.size() ? tables.bytes(token) : "");
  for (const auto& [left, right] : extension.pairs) {
    const auto token = static_cast<Token>(all.starts.size() - 1);
    const auto is_piece = [&](Token piece) { return piece >= 0 && piece < token && !all.of(piece).empty(); };
    if (!is_piece(left) || !is_piece(right) || all.of(left).size() + all.of(right).size() > kMaxNewTokenBytes)
      fail(ErrorCode::kDamaged, "token {} cannot be made of {} and {}", token, left, right);
    add(std::string(all.of(left)).append(all.of(right)));
  }
  return all;
}

struct Merges {
  std::vector<std::uint32_t> starts;
  std::vector<Merge> list;
};

Merges merge_all(const TokenizerTables& tables, const Extension& extension) {
  std::uint32_t first_rank = 0;
  for (const Merge& merge : tables.merges) first_rank = std::max(first_rank, merge.rank() + 1);
  if (first_rank + extension.size() > kMaxMerges)
    fail(ErrorCode::kTooLarge, "a tokenizer has at most {} merges", with_commas(kMaxMerges));
  std::vector<std::pair<Token, int>> by_left;
  by_left.reserve(extension.size());
  for (int index = 0; index < extension.size(); ++index)
    by_left.emplace_back(extension.pairs[index].left, index);
  std::ranges::sort(by_left);

  Merges all = {{0}, {}};
  all.list.reserve(tables.merges.size() + by_left.size());
  auto next = by_left.begin();
  for (Token left = 0; left < extension.first + extension.size(); ++left) {
    if (left < std::min(extension.first, tables.size())) {
      for (std::uint32_t at = tables.merge_starts[left]; at < tables.merge_starts[left + 1]; ++at) {
        const Merge& merge = tables.merges[at];
        if (std::max(merge.right(), merge.merged()) < extension.first) all.list.push_back(merge);
      }
    }
    for (; next != by_left.end() && next->first == left; ++next) {
      const int index = next->second;
      all.list.emplace_back(extension.pairs[index].right, first_rank + index, extension.first + index);
    }
    std::ranges::sort(all.list.begin() + all.starts.back(), all.list.end(), {}, &Merge::right);
    all.starts.push_back(static_cast<std::uint32_t>(all.list.size()));
  }
  return all;
}

}  // namespace

void Extension::measurement(Token token, std::vector<Token>& out) const {
  if (!is_new(token)) return out.push_back(token);
  measurement(pairs[token - first].left, out);
  measurement(pairs[token - first].right, out);
}

std::vector<Token> Extension::old_spelling(std::span<const Token> tokens) const {
  std::vector<Token> old;
  for (const Token token : tokens) measurement(token, old);
  return old;
}

std::vector<std::byte> extend_tokenizer(Bytes compiled, const Extension& extension) {
  const TokenizerTables own = read_tables(compiled);
  if (extension.first + extension.size() > kMaxTokens)
    fail(ErrorCode::kTooLarge, "a tokenizer has at most {} tokens", with_commas(kMaxTokens));
  Spellings spellings = spell_all(own, extension);
  const Merges merges = merge_all(own, extension);
  const auto carry = [&](StringRef& ref) {
    const std::string_view text = own.string(ref);
    ref.offset = static_cast<std::uint32_t>(spellings.strings.size());
    spellings.strings += text;
  };
  std::vector<AddedToken> added(own.added.begin(), own.added.end());
  std::erase_if(added, [&](const AddedToken& token) { return extension.is_new(token.id); });
  for (AddedToken& token : added) carry(token.content);
  std::vector<SplitStep> steps(own.steps.begin(), own.steps.end());
  for (SplitStep& step : steps) carry(step.pattern);
  std::vector<Token> whole_words(own.whole_words.begin(), own.whole_words.end());
  std::erase_if(whole_words, [&](Token token) { return extension.is_new(token); });

  TokenizerTables tables = own;
  tables.strings = spellings.strings;
  tables.token_starts = spellings.starts;
  tables.merge_starts = merges.starts;
  tables.merges = merges.list;
  tables.whole_words = whole_words;
  tables.added = added;
  tables.steps = steps;
  return write_tables(tables);
}

}  // namespace kinglet::text
