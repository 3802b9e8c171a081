// String splitting without iostreams, whose locales would add a tenth to the size of a phone's library.
#pragma once

#include <string_view>

namespace kinglet {

// Returns the text before the first `separator`, or all of it, and removes both from `text`.
inline std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(part.size() + (part.size() < text.size() ? 1 : 0));
  return part;
}

}  // namespace kinglet
