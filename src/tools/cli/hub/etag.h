// Verifies downloads by the hub's ETags: SHA-256 for a large (LFS) file, git's blob SHA-1 for a small one.
#pragma once

#include <filesystem>
#include <string>

namespace kinglet::cli::hub {

// Also true for an ETag that is neither kind of hash, as a mirror may send. An interrupt makes it fail.
bool matches_etag(const std::filesystem::path& path, const std::string& etag);

}  // namespace kinglet::cli::hub
