#include "text/tokenizer/added_tokens.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/small_sort.h"
#include "text/utf8.h"

namespace kinglet::text {
namespace {

bool touches_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(last_sequence(before).code_point)) ||
         (!after.empty() && is_word_character(first_sequence(after).code_point));
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(const TokenizerTables& tables, Pass pass) {
  for (const AddedToken& token : tables.added) {
    if (token.has(AddedToken::kNormalized) != (pass == Pass::kNormalized)) continue;
    const std::string_view content = tables.string(token.content);
    entries_.push_back({content, &token});
    first_bytes_.set(static_cast<unsigned char>(content[0]));
  }
  heap_sort(entries_, [](const Entry& entry) { return std::pair(entry.content, entry.token->id); });
}

// Walks the sorted entries as a trie.
const AddedTokenFinder::Entry* AddedTokenFinder::longest_at(MarkedView input, std::size_t at,
                                                            const std::vector<bool>& is_control) const {
  if (!first_bytes_[static_cast<unsigned char>(input.text[at])]) return nullptr;
  const Entry* longest = nullptr;
  std::span<const Entry> candidates = entries_;
  bool marked = false;
  for (std::size_t depth = 0; at + depth < input.text.size(); ++depth) {
    const auto byte_of = [depth](const Entry& entry) {
      return depth < entry.content.size() ? static_cast<unsigned char>(entry.content[depth]) : -1;
    };
    const int byte = static_cast<unsigned char>(input.text[at + depth]);
    if (byte_of(candidates.front()) != byte || byte_of(candidates.back()) != byte) {
      candidates = std::ranges::equal_range(candidates, byte, {}, byte_of);
      if (candidates.empty()) break;
    }
    marked = marked || (!input.marks.empty() && input.marks[at + depth] != 0);
    const Entry& shortest = candidates.front();
    if (shortest.content.size() == depth + 1 && !(marked && is_control[shortest.token->id])) {
      longest = &shortest;
    }
  }
  return longest;
}

const AddedToken* AddedTokenFinder::first_in(std::string_view text) const {
  const Entry* const entry = longest_at({text}, 0, {});
  return entry != nullptr ? entry->token : nullptr;
}

void AddedTokenFinder::split(MarkedView input, const std::vector<bool>& is_control, std::vector<Token>& out,
                             const std::function<void(MarkedView)>& between) const {
  const std::string_view text = input.text;
  std::size_t done = 0;
  std::size_t spaces_end = 0;  // remembered, so that many tokens in one run of spaces scan it once
  for (std::size_t at = 0; at < text.size();) {
    const Entry* const entry = longest_at(input, at, is_control);
    if (entry == nullptr) {
      ++at;
      continue;
    }
    // As in tokenizers, the search resumes at the match's own end, even if it is then dropped or widened.
    std::size_t begin = at;
    at += entry->content.size();
    std::size_t end = at;

    const AddedToken& token = *entry->token;
    if (token.has(AddedToken::kSingleWord) && touches_word(text.substr(0, begin), text.substr(end))) continue;
    if (token.has(AddedToken::kStripLeft))
      begin = done + trim_end(text.substr(done, std::max(begin, done) - done), is_space).size();
    if (token.has(AddedToken::kStripRight))
      end = spaces_end = skip_while(text, std::max(end, spaces_end), is_space);
    if (begin >= end) continue;  // the token before has stripped all of it
    if (done < begin) between(input.slice(done, begin));
    out.push_back(token.id);
    done = end;
  }
  if (done < text.size()) between(input.slice(done, text.size()));
}

}  // namespace kinglet::text
