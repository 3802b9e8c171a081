// A regular expression from a PEFT config, for module names. On these, PCRE2 behaves like Python's re.
#pragma once

#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace kinglet::adapter {

class NamePattern {
 public:
  enum class Covers { kStart, kWhole };

  // `origin` says where it comes from, for messages.
  NamePattern(const std::string& pattern, Covers covers, std::string origin);

  bool matches(std::string_view name) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
  std::string origin_;
};

}  // namespace kinglet::adapter
