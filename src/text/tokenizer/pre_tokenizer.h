// The pre-tokenizer: splits text into words, across which BPE never merges.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "text/regex.h"
#include "text/tokenizer/tokenizer_tables.h"

namespace kinglet::text {

enum class Jit { kWhereAvailable, kOff };

Regex compile_split(std::string_view oniguruma, Jit jit);
// The first match at or after `from`; without one, the empty range at the end. `text` must be valid UTF-8.
Match find_split(const Regex& regex, std::string_view text, std::size_t from, Regex::Scratch& scratch);

class PreTokenizer {
 public:
  using WordSink = std::function<void(std::string_view word)>;

  PreTokenizer(const TokenizerTables& tables, Jit jit);

  // Calls `sink` with each word of valid UTF-8 `text`, in order. No word is empty. `is_start`: `text` begins
  // the input.
  void split(std::string_view text, bool is_start, Regex::Scratch& scratch, const WordSink& sink) const {
    split_from(0, text, is_start, scratch, sink);
  }

 private:
  struct Step {
    SplitStep::Kind kind;
    std::optional<Regex> pattern;
  };

  void split_from(std::size_t first_step, std::string_view text, bool is_start, Regex::Scratch& scratch,
                  const WordSink& sink) const;

  std::vector<Step> steps_;
};

}  // namespace kinglet::text
