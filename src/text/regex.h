// A thin wrapper of PCRE2, for pre-tokenizers, PEFT's module patterns and IFEval's rules. A pattern sets its
// own options, as in "(*UTF)".
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/function_ref.h"

struct pcre2_real_code_8;
struct pcre2_real_match_data_8;
struct pcre2_real_match_context_8;

namespace kinglet::text {

struct Match {
  std::size_t begin = 0;
  std::size_t end = 0;
};

class Regex {
 public:
  enum class Anchors { kNone, kStart, kBoth };
  using OnError = FunctionRef<void(const char* cause)>;  // gets PCRE2's message, and must throw

  // PCRE2's match state. One serves any number of patterns, on one thread.
  class Scratch {
   public:
    Scratch();

   private:
    friend class Regex;
    std::unique_ptr<pcre2_real_match_data_8, void (*)(pcre2_real_match_data_8*)> data_;
    std::unique_ptr<pcre2_real_match_context_8, void (*)(pcre2_real_match_context_8*)> context_;
  };

  Regex(std::string_view pattern, Anchors anchors, OnError on_error);
  static std::string literal(std::string_view text);  // the pattern that matches just this, in Oniguruma too

  bool matches_empty() const;
  void compile_jit();  // where that fails, as on iOS, the pattern is interpreted

  // The first match at or after `from`, within `max_steps` of backtracking. UTF-8 is not checked.
  std::optional<Match> find(std::string_view text, std::size_t from, std::uint32_t max_steps,
                            Scratch& scratch, OnError on_error) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace kinglet::text
