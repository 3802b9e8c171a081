// A rendered prompt that remembers which bytes came from messages, so that those never become control tokens.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace kinglet::text {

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
