// A rendered prompt that records which bytes came from messages, so that the tokenizer never turns those into
// control tokens (special-token injection).
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace kinglet::text {

constexpr std::string_view kThinkOpener = "<think>";
constexpr std::string_view kThinkCloser = "</think>";
// Control tokens whether or not the tokenizer flags them as special. Assistant messages may contain them.
constexpr std::string_view kSectionTags[] = {kThinkOpener,   kThinkCloser,      "<tool_call>",
                                             "</tool_call>", "<tool_response>", "</tool_response>"};

constexpr std::string_view kWhitespace = " \t\r\n";
constexpr bool is_blank(std::string_view text) { return text.find_first_not_of(kWhitespace) == text.npos; }

struct MarkedText {
  struct Range {
    std::size_t begin = 0;
    std::size_t end = 0;

    bool operator==(const Range&) const = default;
  };

  MarkedText& append_markup(std::string_view piece);  // as the template's own text
  MarkedText& append_message(std::string_view piece);
  MarkedText& append(const MarkedText& other, std::size_t begin = 0, std::size_t end = std::string::npos);
  bool has_message_bytes(Range range) const;

  std::string text;
  std::vector<Range> message_ranges{};  // sorted, non-empty and disjoint
};

}  // namespace kinglet::text
