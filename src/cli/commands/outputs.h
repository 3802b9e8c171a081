#pragma once

#include "cli/commands/commands.h"

namespace kinglet::cli {

// Refuses files that cannot be written, or that would overwrite an input or each other. It is for before the
// long work, and not after it.
void check_outputs(const Arguments& arguments, std::initializer_list<std::optional<std::string>> outputs);

}  // namespace kinglet::cli
