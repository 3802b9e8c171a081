// Files with one JSON value in each line.
#pragma once

#include "base/function_ref.h"
#include "base/json.h"

namespace kinglet::cli {

// Skips blank lines. `take` also gets the file's and the line's name, for its messages.
void for_each_json_line(std::string_view text, const std::string& path,
                        FunctionRef<void(const Json& record, const std::string& name)> take);

}  // namespace kinglet::cli
