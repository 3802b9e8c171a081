// A rendered prompt that remembers which bytes came from messages, so that those never become control tokens.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace kinglet::text {

// Tokenizers do not call these special, yet they are control tokens. The model's own messages may hold them.
constexpr std::string_view kSectionMarks[] = {"<think>",      "</think>",        "<tool_call>",
                                              "</tool_call>", "<tool_response>", "</tool_response>"};

struct MarkedText {
  struct Range {
    std::size_t begin = 0;
    std::size_t end = 0;

    bool operator==(const Range&) const = default;
  };

  std::string text;
  std::vector<Range> from_messages;  // in order, not empty, not overlapping
};

}  // namespace kinglet::text
