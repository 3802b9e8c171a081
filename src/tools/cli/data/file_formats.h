// Rejects files that users mistake for plain text (PDF, DOCX, Parquet, HTML...), whose raw bytes and markup
// would otherwise reach the model.
#pragma once

#include <string>
#include <string_view>

namespace kinglet::cli {

// Both fail with a message that names the format and says what to convert it to.
void refuse_by_extension(const std::string& path);
void refuse_by_content(std::string_view bytes, const std::string& path);

}  // namespace kinglet::cli
