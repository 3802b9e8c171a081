#include "text/tokenizer/extension.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/small_sort.h"
#include "text/tokenizer/tokenizer_tables.h"

namespace kinglet::text {
namespace {

struct TokenStrings {
  std::string strings;
  std::vector<std::uint32_t> starts;

  std::string_view of(Token token) const {
    return std::string_view(strings).substr(starts[token], starts[token + 1] - starts[token]);
  }
};

TokenStrings build_strings(const TokenizerTables& tables, const Extension& extension) {
  TokenStrings all = {{}, {0}};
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

Merges build_merges(const TokenizerTables& tables, const Extension& extension) {
  std::uint32_t first_rank = 0;
  for (const Merge& merge : tables.merges) first_rank = std::max(first_rank, merge.rank() + 1);
  if (first_rank + extension.size() > kMaxMerges)
    fail(ErrorCode::kTooLarge, "a tokenizer has at most {} merges", with_commas(kMaxMerges));
  std::vector<std::pair<Token, int>> by_left;
  by_left.reserve(extension.size());
  for (int index = 0; index < extension.size(); ++index)
    by_left.emplace_back(extension.pairs[index].left, index);
  heap_sort(by_left);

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
    heap_sort(std::span(all.list).subspan(all.starts.back()), &Merge::right);
    all.starts.push_back(static_cast<std::uint32_t>(all.list.size()));
  }
  return all;
}

}  // namespace

void Extension::append_base_tokens(Token token, std::vector<Token>& out) const {
  if (!is_new(token)) return out.push_back(token);
  append_base_tokens(pairs[token - first].left, out);
  append_base_tokens(pairs[token - first].right, out);
}

std::vector<Token> Extension::to_base_tokens(std::span<const Token> tokens) const {
  std::vector<Token> base_tokens;
  for (const Token token : tokens) append_base_tokens(token, base_tokens);
  return base_tokens;
}

std::vector<std::byte> extend_tokenizer(Bytes compiled, const Extension& extension) {
  const TokenizerTables base = read_tables(compiled);
  if (extension.first + extension.size() > kMaxTokens)
    fail(ErrorCode::kTooLarge, "a tokenizer has at most {} tokens", with_commas(kMaxTokens));
  TokenStrings texts = build_strings(base, extension);
  const Merges merges = build_merges(base, extension);
  const auto copy_string = [&](StringRef& ref) {
    const std::string_view text = base.string(ref);
    ref.offset = static_cast<std::uint32_t>(texts.strings.size());
    texts.strings += text;
  };
  std::vector<AddedToken> added(base.added.begin(), base.added.end());
  std::erase_if(added, [&](const AddedToken& token) { return extension.is_new(token.id); });
  for (AddedToken& token : added) copy_string(token.content);
  std::vector<SplitStep> steps(base.steps.begin(), base.steps.end());
  for (SplitStep& step : steps) copy_string(step.pattern);
  std::vector<Token> whole_words(base.whole_words.begin(), base.whole_words.end());
  std::erase_if(whole_words, [&](Token token) { return extension.is_new(token); });

  TokenizerTables tables = base;
  tables.strings = texts.strings;
  tables.token_starts = texts.starts;
  tables.merge_starts = merges.starts;
  tables.merges = merges.list;
  tables.whole_words = whole_words;
  tables.added = added;
  tables.steps = steps;
  return write_tables(tables);
}

}  // namespace kinglet::text
