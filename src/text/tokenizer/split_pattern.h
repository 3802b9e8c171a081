// A pre-tokenizer's regular expression. tokenizer.json holds them in Oniguruma's syntax, and PCRE2 reads
// some of that differently, so only a subset that means the same after translation is accepted.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

struct pcre2_real_code_8;
struct pcre2_real_match_data_8;
struct pcre2_real_match_context_8;

namespace kinglet::text {

enum class Jit { kWhereAvailable, kOff };

struct Match {
  std::size_t begin = 0;
  std::size_t end = 0;
};

struct Pcre2Deleter {
  void operator()(pcre2_real_code_8* code) const;
  void operator()(pcre2_real_match_data_8* data) const;
  void operator()(pcre2_real_match_context_8* context) const;
};

class SplitPattern {
 public:
  // PCRE2's match state. One serves any number of patterns, on one thread.
  class Scratch {
   public:
    Scratch();

   private:
    friend class SplitPattern;
    std::unique_ptr<pcre2_real_match_data_8, Pcre2Deleter> data_;
    std::unique_ptr<pcre2_real_match_context_8, Pcre2Deleter> context_;
  };

  SplitPattern(std::string_view oniguruma, Jit jit);

  // The first match at or after `from`; without one, the empty range at the end. `text` must be valid UTF-8.
  Match find(std::string_view text, std::size_t from, Scratch& scratch) const;

 private:
  std::unique_ptr<pcre2_real_code_8, Pcre2Deleter> code_;
};

}  // namespace kinglet::text
