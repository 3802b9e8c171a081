// Validates a command's output paths before it starts work.
#pragma once

#include "tools/cli/commands/commands.h"

namespace kinglet::cli {

// Fails if an output is not writable, or would overwrite an input or another output. Call it before any long
// work. `extra_input` is for an option that is an input here but an output of other commands.
void check_outputs(const Arguments& arguments, std::initializer_list<std::optional<std::string>> outputs,
                   const std::optional<std::string>& extra_input = {});

}  // namespace kinglet::cli
