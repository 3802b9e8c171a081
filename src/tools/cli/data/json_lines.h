// A reader for JSON Lines files.
#pragma once

#include "base/function_ref.h"
#include "base/json.h"

namespace kinglet::cli {

// Skips blank lines. `visit` also gets "PATH: line N", for error messages.
void for_each_json_line(std::string_view text, const std::string& path,
                        FunctionRef<void(const Json& record, const std::string& name)> visit);

}  // namespace kinglet::cli
