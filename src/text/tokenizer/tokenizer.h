// BPE that gives the ids of Hugging Face's tokenizers, in time linear in the text.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "kinglet/types.h"
#include "text/marked_text.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/tokenizer_tables.h"

namespace kinglet::text {

// A prompt's ids, and which of them each stretch of text between two added tokens gave.
struct EncodedPrompt {
  struct Stretch {
    std::array<std::uint64_t, 2> checksum;
    std::size_t first;
    std::size_t count;
  };

  std::vector<Token> ids;
  std::vector<Stretch> stretches;
};

struct Words {
  std::vector<Token> ids;
  std::vector<bool> goes_on;  // by id: whether it is in one word with the one before
};

// Threads may call it at once.
class Tokenizer {
 public:
  static constexpr std::size_t kMaxTextBytes = 64'000'000;

  // `compiled` comes from compile_tokenizer, is 4-byte aligned and outlives this object. Any content is safe.
  explicit Tokenizer(Bytes compiled, Jit jit = Jit::kWhereAvailable);

  // With the post-processor's BOS and EOS, but no second BOS if the text starts with one. Both overloads
  // refuse invalid UTF-8 and more than kMaxTextBytes.
  std::vector<Token> encode(std::string_view text) const;
  // It adds nothing, and no control token takes a byte that came from a message.
  std::vector<Token> encode(const MarkedText& text) const;
  // The same for a rendered chat, but a model from a GGUF file gets the BOS that its template may leave out.
  // Ids are copied from `earlier` for each stretch that it has in the same place.
  EncodedPrompt encode_chat(const MarkedText& prompt, const EncodedPrompt& earlier = {}) const;

  // For text that cannot spell a control token. It adds nothing.
  Words words(std::string_view text) const;

  int size() const { return tables_.size(); }  // the largest id + 1
  // Not always whole characters. Empty for an id outside the vocabulary: models pad theirs.
  std::string_view bytes(Token token) const;
  // Whether a space that starts a text is the tokenizer's own, and no part of it.
  bool strips_space() const { return tables_.has(TokenizerTables::kStripsSpace); }
  std::span<const Token> prefix() const { return tables_.prefix; }  // of every text: its BOS, if it has one
  bool is_special(Token token) const;
  bool is_control(Token token) const;  // one that a message cannot spell
  bool is_hidden(Token token) const;   // from a reply's text
  bool is_unknown(Token token) const { return token == tables_.unknown; }
  // The added token with this content, or else the token with these bytes. It walks the vocabulary.
  std::optional<Token> find(std::string_view content) const;
  struct Found {
    Token token;
    std::size_t begin;
    std::size_t end;
  };
  // The added tokens that `text` spells, in order.
  std::vector<Found> find_added(std::string_view text) const;
  // The first token that has other bytes in the other's vocabulary.
  std::optional<Token> first_difference(const Tokenizer& other) const;

  // Until this is called, the special tokens are the hidden ones. Those and kSectionMarks are always control
  // tokens. Not for while other threads use the tokenizer.
  void set_roles(std::span<const Token> control, std::span<const Token> hidden);

 private:
  EncodedPrompt encode_marked(const MarkedText& text, const EncodedPrompt& earlier) const;
  EncodedPrompt encode_unwrapped(MarkedView input, const EncodedPrompt& earlier,
                                 std::vector<bool>* goes_on = nullptr) const;

  TokenizerTables tables_;
  AddedTokenFinder raw_tokens_;
  AddedTokenFinder normalized_tokens_;
  PreTokenizer pre_tokenizer_;
  std::vector<bool> special_;  // these three are by id
  std::vector<bool> control_;
  std::vector<bool> hidden_;
};

}  // namespace kinglet::text
