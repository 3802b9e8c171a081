// Text that is piped in beside -p.
#pragma once

#include <string>

#include "tools/cli/data/text_input.h"

namespace kinglet::cli {

// As read_text(), but before the text of -p comes whatever is piped or redirected in, and a blank line.
std::string read_prompt(const TextSource& source, LineEnds line_ends);

}  // namespace kinglet::cli
