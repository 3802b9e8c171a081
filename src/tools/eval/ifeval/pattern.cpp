#include "tools/eval/ifeval/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <cctype>

#include "base/error.h"

namespace kinglet::eval {

Pattern::Pattern(const std::string& source) {
  const std::string whole = "(*LF)" + source;  // only LF ends a line
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_ = {pcre2_compile(reinterpret_cast<PCRE2_SPTR>(whole.data()), whole.size(), PCRE2_UTF | PCRE2_UCP,
                         &error, &offset, nullptr),
           text::Pcre2Deleter()};
  if (!code_) fail(ErrorCode::kInvalidArgument, "a text to look for is too long");
}

std::string Pattern::literal(std::string_view text) {
  std::string source;
  for (const char byte : text) {
    if (std::ispunct(static_cast<unsigned char>(byte)) != 0) source += '\\';
    source += byte;
  }
  return source;
}

std::vector<std::string_view> Pattern::matches(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, text::Pcre2Deleter> data(pcre2_match_data_create(1, nullptr));
  if (!data) throw std::bad_alloc();
  const PCRE2_SIZE* const ends = pcre2_get_ovector_pointer(data.get());
  std::vector<std::string_view> found;
  for (std::size_t from = 0; from < text.size(); from = ends[1]) {
    const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                                   PCRE2_NOTEMPTY | PCRE2_NO_UTF_CHECK, data.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) fail(ErrorCode::kInvalidArgument, "a reply is too long to search");
    found.push_back(text.substr(ends[0], ends[1] - ends[0]));
  }
  return found;
}

std::vector<std::string_view> Pattern::split(std::string_view text) const {
  std::vector<std::string_view> parts;
  const char* from = text.data();
  for (const std::string_view match : matches(text)) {
    parts.emplace_back(from, match.data());
    from = match.data() + match.size();
  }
  parts.emplace_back(from, text.data() + text.size());
  return parts;
}

}  // namespace kinglet::eval
