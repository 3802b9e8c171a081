// Detects degenerate repetition: a long stretch in which every n-gram has occurred several times before, and
// more often than the request asks for. The result depends only on the request and the reply's tokens, so
// speculation, batching and resuming do not change it. It allocates only in its constructor.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kinglet/types.h"
#include "runtime/sampling/requested_repeats.h"

namespace kinglet::runtime {

class LoopGuard {
 public:
  LoopGuard(RequestedRepeats requested, std::size_t max_tokens);

  // Adds a token, whose text is `bytes`, and returns whether the reply is looping. `is_json` says that a
  // schema constrains the token.
  bool push(Token token, std::string_view bytes, bool is_json);

 private:
  class Repeats {
   public:
    explicit Repeats(std::size_t max_tokens) { hashes_.reserve(max_tokens); }

    void push(Token token);
    void restart() { stretch_ = 0; }
    int prior_count() const { return prior_count_; }  // occurrences of the last n-gram
    int stretch() const { return stretch_; }          // tokens in a row whose n-grams occurred several times

   private:
    static constexpr std::size_t kNgram = 16;

    std::array<Token, kNgram> last_{};
    std::vector<std::uint32_t> hashes_;
    int prior_count_ = 0;
    int stretch_ = 0;
  };

  bool is_exact_loop(bool is_json);
  bool is_counting_loop(Token token, std::string_view bytes, bool is_json);

  RequestedRepeats requested_;
  std::string recent_;  // the end of the reply's text
  Repeats exact_;
  int allowed_repeats_ = 0;  // how often the request lets exact_'s stretch repeat
  // Without the first number of each sentence, since a loop often numbers its lines or counts years.
  Repeats without_counters_;
  Repeats without_digits_;  // without any number, which takes a longer stretch to be sure of
  enum class Number { kAhead, kInside, kPast } first_number_ = Number::kAhead;
  bool has_word_ = false;  // whether the current sentence has one
};

}  // namespace kinglet::runtime
