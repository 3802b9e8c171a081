// Sample JSON Schemas that cover every keyword, and a naive validator that shares no code with the matcher.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kinglet::testing {

bool is_date(const std::string& text);

std::vector<std::string> sample_schemas();
bool fits_schema(std::string_view json, std::string_view schema);

}  // namespace kinglet::testing
