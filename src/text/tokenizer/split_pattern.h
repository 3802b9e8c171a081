// A pre-tokenizer's regular expression. tokenizer.json holds them in Oniguruma's syntax, and PCRE2 reads
// some of that differently, so only a subset that means the same after translation is accepted.
#pragma once

#include "text/regex.h"

namespace kinglet::text {

enum class Jit { kWhereAvailable, kOff };

class SplitPattern {
 public:
  using Scratch = Regex::Scratch;

  SplitPattern(std::string_view oniguruma, Jit jit);

  // The first match at or after `from`; without one, the empty range at the end. `text` must be valid UTF-8.
  Match find(std::string_view text, std::size_t from, Scratch& scratch) const;

 private:
  Regex regex_;
};

}  // namespace kinglet::text
