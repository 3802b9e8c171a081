// The values of the `format` keyword that assert something. Any other is an annotation.
#pragma once

#include <climits>
#include <string>
#include <string_view>

namespace kinglet::text::grammar {

struct NumberFormat {
  std::string_view name;
  double min;
  double max;
};

struct StringFormat {
  std::string_view names;  // each between spaces
  // Matches only valid strings, and all the usual ones. Null if the format cannot be enforced.
  const char* pattern;
  int max_length = INT_MAX;
};

// Null if there is no such format.
const NumberFormat* find_number_format(std::string_view name);
const StringFormat* find_string_format(const std::string& name);

}  // namespace kinglet::text::grammar
