// A marker that is one token cannot be forged, since a message's bytes never become that token. One that the
// tokenizer spells in pieces, as most spell </tool_response>, has the same ids whoever wrote it. So where a
// message holds such a marker, a backslash goes into it: <\/tool_response>, [INST\], User\:
#pragma once

#include <string>
#include <vector>

#include "text/marked_text.h"
#include "text/tokenizer/tokenizer.h"

namespace kinglet::text {

class MarkerEscaper {
 public:
  // Adds the markers of one of probe::chats(), rendered.
  void add_markers_of(const MarkedText& sample, const Tokenizer& tokenizer);

  MarkedText escape(MarkedText prompt) const;

 private:
  void add(std::string_view marker);

  std::vector<std::string> markers_;
};

}  // namespace kinglet::text
