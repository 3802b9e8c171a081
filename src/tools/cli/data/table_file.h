// Reads CSV and TSV files as dataset records. The header names the fields, and the dialect is detected.
#pragma once

#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "base/json.h"

namespace kinglet::cli {

// Detects a table that has no table extension: whether the first line names two or more record fields.
bool starts_with_header(std::string_view text);

// `text` must have LF line ends. Each record holds a row's non-empty cells under their lowercase column
// names. `visit` also gets "PATH: line N", for error messages.
void for_each_row(std::string_view text, const std::string& path,
                  FunctionRef<void(const Json& record, const std::string& name)> visit);

}  // namespace kinglet::cli
