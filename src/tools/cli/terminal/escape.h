// Escapes control characters, so that a reply, a path or a data field cannot inject terminal commands.
#pragma once

#include <string>
#include <string_view>

namespace kinglet::cli {

// C0 and C1 controls, DEL and bidirectional overrides become \u001b and the like, which keeps JSON valid.
// Bytes that are not UTF-8 become \x9b. Tabs and line ends, LF or CRLF, stay.
std::string escape_controls(std::string_view text);

// The same, with spaces for tabs and line ends.
std::string escape_to_one_line(std::string_view text);

}  // namespace kinglet::cli
