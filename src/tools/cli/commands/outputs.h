// Validates a command's output paths before it starts work.
#pragma once

#include "tools/cli/commands/commands.h"

namespace kinglet::cli {

// Fails if an output is not writable, or would overwrite an input or another output. Call it before any long
// work. `extra_input` is for an option that is an input here but an output of other commands.
void check_outputs(const Arguments& arguments, std::initializer_list<std::optional<std::string>> outputs,
                   const std::optional<std::string>& extra_input = {});

// Where a draft goes: -o, or else the model's default place, which is prepared and checked here.
std::string draft_output(const Arguments& arguments, const Model& model);

// Fails if `output` is the same file as one of `inputs`, which the message calls `what`.
void refuse_to_replace(const std::vector<std::filesystem::path>& inputs, const char* what,
                       const std::string& output);

}  // namespace kinglet::cli
