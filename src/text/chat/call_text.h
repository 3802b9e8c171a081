// Converts between ToolCall and the text of a tool-call format.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "kinglet/types.h"
#include "text/grammar/call_format.h"
#include "text/marked_text.h"

namespace kinglet::text {

// `text` follows the first opener, and the grammar of `tools` has accepted it to the end of a call. JSON
// arguments are kept verbatim, so that the next prompt still matches the KV cache.
std::vector<ToolCall> read_calls(std::string_view text, const grammar::CallFormat& format,
                                 std::span<const Tool> tools);

// For a template that does not render calls. Names and arguments are marked as message text.
MarkedText write_calls(std::span<const ToolCall> calls, const grammar::CallFormat& format);

}  // namespace kinglet::text
