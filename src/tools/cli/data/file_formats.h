// Formats that users take for text, and that a model would learn or read byte for byte, markup and all.
#pragma once

#include <string>
#include <string_view>

namespace kinglet::cli {

// Each names the format, and says what to convert it to.
void refuse_by_extension(const std::string& path);
void refuse_by_content(std::string_view bytes, const std::string& path);

}  // namespace kinglet::cli
