#include "train/tasks/vocabulary/merges.h"

#include <algorithm>
#include <queue>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>

#include "text/utf8.h"

namespace kinglet::train {
namespace {

using Key = std::uint64_t;

Key key_of(Token left, Token right) { return static_cast<Key>(left) << 32U | static_cast<Key>(right); }
text::TokenPair pair_of(Key key) {
  return {static_cast<Token>(key >> 32U), static_cast<Token>(key & 0xFFFFFFFFU)};
}

class BpeTrainer {
 public:
  BpeTrainer(const text::Tokenizer& tokenizer, Token first, std::vector<Word>& words)
      : tokenizer_(tokenizer), extension_{first}, words_(words) {
    for (Token token = 0; token < tokenizer.size(); ++token) base_bytes_.push_back(tokenizer.bytes(token));
    std::ranges::sort(base_bytes_);
    for (std::size_t word = 0; word < words.size(); ++word) count_pairs(word, 1);
  }

  text::Extension learn(const MergeLimits& limits) && {
    for (requeue(); !queue_.empty() && extension_.size() < limits.tokens; requeue()) {
      const auto [gain, key] = queue_.top();
      queue_.pop();
      if (gain < limits.min_gain) break;
      if (gain == pairs_[key].gain && is_allowed(pair_of(key))) merge(key);
    }
    return std::move(extension_);
  }

 private:
  struct PairStats {
    std::int64_t gain = 0;
    std::vector<std::size_t> words;  // all that have it, and some that no longer do
  };

  std::string_view bytes(Token token) const {
    return extension_.is_new(token) ? std::string_view(*new_bytes_[token - extension_.first])
                                    : tokenizer_.bytes(token);
  }

  bool is_allowed(text::TokenPair pair) const {
    const std::string joined = std::string(bytes(pair.left)).append(bytes(pair.right));
    if (tokenizer_.is_unknown(pair.left) || tokenizer_.is_unknown(pair.right) ||
        joined.size() > text::kMaxNewTokenBytes || new_strings_.contains(joined) ||
        std::ranges::binary_search(base_bytes_, std::string_view(joined)))
      return false;
    const bool completes = (static_cast<unsigned char>(bytes(pair.right)[0]) & 0xC0U) == 0x80U;
    return completes || text::is_utf8(joined);
  }

  void count_pairs(std::size_t word, int sign) {
    const auto& [tokens, weight] = words_[word];
    for (std::size_t at = 1; at < tokens.size(); ++at) {
      PairStats& stats = pairs_[changed_.emplace_back(key_of(tokens[at - 1], tokens[at]))];
      stats.gain += sign * weight;
      // Any other pair was in the word already.
      const bool is_fresh = extension_.pairs.empty() || std::max(tokens[at - 1], tokens[at]) == newest();
      if (sign > 0 && is_fresh && (stats.words.empty() || stats.words.back() != word))
        stats.words.push_back(word);
    }
  }

  void requeue() {
    std::ranges::sort(changed_);
    changed_.erase(std::unique(changed_.begin(), changed_.end()), changed_.end());
    for (const Key key : changed_) queue_.emplace(pairs_[key].gain, key);
    changed_.clear();
  }

  Token newest() const { return extension_.first + extension_.size() - 1; }

  void merge(Key key) {
    const auto [left, right] = pair_of(key);
    new_bytes_.push_back(&*new_strings_.insert(std::string(bytes(left)).append(bytes(right))).first);
    extension_.pairs.push_back({left, right});
    for (const std::size_t word : std::exchange(pairs_[key].words, {})) {
      count_pairs(word, -1);
      std::vector<Token>& tokens = words_[word].tokens;
      std::size_t kept = 0;
      for (std::size_t at = 0; at < tokens.size(); ++at) {
        const bool joins = tokens[at] == left && at + 1 < tokens.size() && tokens[at + 1] == right;
        tokens[kept++] = joins ? newest() : tokens[at];
        at += joins ? 1 : 0;
      }
      tokens.resize(kept);
      count_pairs(word, 1);
    }
  }

  const text::Tokenizer& tokenizer_;
  text::Extension extension_;
  std::vector<Word>& words_;
  std::vector<std::string_view> base_bytes_;  // sorted
  std::set<std::string> new_strings_;
  std::vector<const std::string*> new_bytes_;  // in `new_strings_`, by token
  std::unordered_map<Key, PairStats> pairs_;
  std::vector<Key> changed_;
  std::priority_queue<std::pair<std::int64_t, Key>> queue_;  // includes stale gains, which are skipped
};

}  // namespace

text::Extension learn_merges(const text::Tokenizer& tokenizer, Token first, std::vector<Word>& words,
                             const MergeLimits& limits) {
  return BpeTrainer(tokenizer, first, words).learn(limits);
}

}  // namespace kinglet::train
