#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <functional>

#include "text/utf8.h"

namespace kinglet::text {

void WordEncoder::reserve(std::size_t bytes) {
  const std::size_t symbols = bytes * kMetaspace.size();
  symbols_.reserve(symbols);
  pieces_.reserve(symbols);
  nodes_.reserve(symbols);
  queue_.reserve(3 * symbols);
}

void WordEncoder::encode(std::string_view word, std::vector<Token>& out) {
  if (const Token whole = find_in(tables_.whole_words, word); whole != kNoToken) {
    out.push_back(whole);
    return;
  }
  split_into_symbols(word);
  pieces_.clear();
  for (std::size_t done = 0; done < symbols_.size(); done += window_) {
    extend(done, std::min(done + window_, symbols_.size()));
  }
  for (const Piece& piece : pieces_) out.push_back(piece.token);
}

Token WordEncoder::find_in(std::span<const Token> sorted, std::string_view bytes) const {
  const auto bytes_of = [this](Token token) { return tables_.bytes(token); };
  const auto found = std::ranges::lower_bound(sorted, bytes, {}, bytes_of);
  return found != sorted.end() && bytes_of(*found) == bytes && !is_banned(*found) ? *found : kNoToken;
}

const Merge* WordEncoder::find_merge(Token left, Token right) const {
  const Merge* const first = tables_.merges.data() + tables_.merge_starts[left];
  const Merge* const last = tables_.merges.data() + tables_.merge_starts[left + 1];
  const Merge* const found =
      std::partition_point(first, last, [right](const Merge& entry) { return entry.right() < right; });
  return found != last && found->right() == right && !is_banned(found->merged()) ? found : nullptr;
}

// `unit` is a byte, a character or part of one. False, with nothing added, if the vocabulary cannot encode
// it.
bool WordEncoder::add_symbols(std::string_view unit) {
  const auto first_byte = [](std::string_view bytes) { return static_cast<unsigned char>(bytes[0]); };
  if (!tables_.characters.empty()) {
    const std::string_view plain = unit == kMetaspace ? " " : unit;
    const Token token = first_byte(plain) < kAsciiCharacters
                            ? tables_.characters[first_byte(plain)]
                            : find_in(tables_.characters.subspan(kAsciiCharacters), plain);
    if (token != kNoToken) {
      symbols_.push_back(token);
      return true;
    }
    if (unit == " ") unit = kMetaspace;
  }
  const auto token_of = [&](const char& byte) { return tables_.byte_tokens[first_byte({&byte, 1})]; };
  if (std::ranges::count(unit, kNoToken, token_of) > 0) return false;
  for (const char& byte : unit) symbols_.push_back(token_of(byte));
  return true;
}

// A dropped byte or character leaves no gap: its neighbors can merge, as they do in tokenizers.
void WordEncoder::split_into_symbols(std::string_view word) {
  symbols_.clear();
  for (bool after_unknown = false; !word.empty();) {
    const std::size_t size = tables_.characters.empty() ? 1 : first_sequence(word).length;
    const bool is_known = add_symbols(word.substr(0, size));
    if (!is_known && tables_.unknown != kNoToken &&
        !(after_unknown && tables_.has(TokenizerTables::kFuseUnknown)))
      symbols_.push_back(tables_.unknown);
    after_unknown = !is_known;
    word.remove_prefix(size);
  }
}

// Extends the encoding of symbols [0, begin) to [0, end). One heap for a whole word would take n log n time.
// But a token list is a word's encoding exactly if each adjacent pair is the encoding of its own symbols. So
// it is enough to redo the last few tokens together with the new symbols, backing up until the first of them
// comes out unchanged.
void WordEncoder::extend(std::size_t begin, std::size_t end) {
  for (std::size_t backtrack = 4;; backtrack *= 2) {
    Piece boundary{};
    for (std::size_t i = 0; i < backtrack && !pieces_.empty(); ++i) {
      boundary = pieces_.back();
      pieces_.pop_back();
      begin -= boundary.length;
    }
    merge(std::span(symbols_).subspan(begin, end - begin));
    if (pieces_.empty() || nodes_[0].piece == boundary) break;
  }
  for (std::size_t at = 0; at < nodes_.size(); at += nodes_[at].piece.length)
    pieces_.push_back(nodes_[at].piece);
}

void WordEncoder::merge(std::span<const Token> symbols) {
  const auto count = static_cast<std::uint32_t>(symbols.size());
  nodes_.resize(count);
  for (std::uint32_t at = 0; at < count; ++at) nodes_[at] = {{symbols[at], 1}, at - 1, nullptr};
  for (std::uint32_t at = 0; at < count; ++at) enqueue_merge(at);

  while (!queue_.empty()) {
    std::pop_heap(queue_.begin(), queue_.end(), std::greater<>());
    const auto at = static_cast<std::uint32_t>(queue_.back());
    const auto rank = static_cast<std::uint32_t>(queue_.back() >> 32U);
    queue_.pop_back();
    Node& node = nodes_[at];
    if (node.next_merge == nullptr || node.next_merge->rank() != rank)
      continue;  // the pair has changed since

    Node& absorbed = nodes_[at + node.piece.length];
    absorbed.next_merge = nullptr;
    node.piece = {node.next_merge->merged(), node.piece.length + absorbed.piece.length};
    if (at + node.piece.length < count) nodes_[at + node.piece.length].previous = at;
    enqueue_merge(at);
    if (at > 0) enqueue_merge(node.previous);
  }
}

void WordEncoder::enqueue_merge(std::uint32_t at) {
  Node& node = nodes_[at];
  const std::size_t next = at + node.piece.length;
  node.next_merge = next < nodes_.size() ? find_merge(node.piece.token, nodes_[next].piece.token) : nullptr;
  if (node.next_merge == nullptr) return;
  queue_.push_back((std::uint64_t{node.next_merge->rank()} << 32U) | at);
  std::push_heap(queue_.begin(), queue_.end(), std::greater<>());
}

}  // namespace kinglet::text
