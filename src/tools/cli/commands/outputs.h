#pragma once

#include "tools/cli/commands/commands.h"

namespace kinglet::cli {

// Refuses files that cannot be written, or that would overwrite an input or each other. It is for before the
// long work, and not after it. `also_read` is an input that another command would write.
void check_outputs(const Arguments& arguments, std::initializer_list<std::optional<std::string>> outputs,
                   const std::optional<std::string>& also_read = {});

}  // namespace kinglet::cli
