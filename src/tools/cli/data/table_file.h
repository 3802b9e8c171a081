// CSV and TSV files whose header names the fields of a record.
#pragma once

#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "base/json.h"

namespace kinglet::cli {

// For a file whose name does not say: whether its first line names two or more fields.
bool starts_with_header(std::string_view text);

// `text` has "\n" for every line end. A record has the row's cells that are not empty, under their columns'
// names in lower case. `take` also gets the file's and the line's name, for its messages.
void for_each_row(std::string_view text, const std::string& path,
                  FunctionRef<void(const Json& record, const std::string& name)> take);

}  // namespace kinglet::cli
