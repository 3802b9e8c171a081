// A regular expression over UTF-8, in PCRE2's syntax with Unicode's classes.
#pragma once

#include <string>
#include <vector>

#include "text/tokenizer/split_pattern.h"

namespace kinglet::eval {

class Pattern {
 public:
  explicit Pattern(const std::string& source);
  static std::string literal(std::string_view text);  // the source that matches just this

  // The non-overlapping matches, from the left. `text` must be valid UTF-8.
  std::vector<std::string_view> matches(std::string_view text) const;
  std::vector<std::string_view> split(std::string_view text) const;  // what lies between them

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace kinglet::eval
