// Combines piped standard input with -p, as in `cat notes.txt | kinglet chat MODEL -p "Summarize"`.
#pragma once

#include <string>

#include "tools/cli/data/text_input.h"

namespace kinglet::cli {

// Like read_text(), but puts any piped or redirected input, and a blank line, before the text of -p.
std::string read_prompt(const TextSource& source, LineEnds line_ends);

}  // namespace kinglet::cli
