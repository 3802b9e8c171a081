// Every subcommand and option, in the one file that includes CLI11.
#pragma once

#include <optional>

#include "tools/cli/commands/commands.h"

namespace kinglet::cli {

struct Invocation {
  int (*run)(const Arguments&) = nullptr;
  Arguments arguments;
};

// None if the help or the version was asked for, and has been printed. Fails on a usage error.
std::optional<Invocation> parse_command_line(int argc, const char* const* argv);

}  // namespace kinglet::cli
