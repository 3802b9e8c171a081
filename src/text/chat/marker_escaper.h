// Keeps messages from forging a template's multi-token markers. A single-token marker is safe, since message
// bytes never become that token, but one split into pieces, as </tool_response> usually is, has the same ids
// whoever wrote it. In a message it gets a backslash: <\/tool_response>, [INST\], User\:
#pragma once

#include <string>
#include <vector>

#include "text/marked_text.h"
#include "text/tokenizer/tokenizer.h"

namespace kinglet::text {

class MarkerEscaper {
 public:
  // Collects the markers in `sample`, which is one of probe::chats(), rendered.
  void add_markers_of(const MarkedText& sample, const Tokenizer& tokenizer);

  MarkedText escape(MarkedText prompt) const;

 private:
  void add(std::string_view marker);

  std::vector<std::string> markers_;
};

}  // namespace kinglet::text
