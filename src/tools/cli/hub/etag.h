// The hub's ETags are hashes: SHA-256 for a large file, and git's blob SHA-1 for a small one.
#pragma once

#include <filesystem>
#include <string>

namespace kinglet::cli::hub {

// True too for an ETag that has the form of neither, as a mirror's may. An interrupt makes it fail.
bool matches_etag(const std::filesystem::path& path, const std::string& etag);

}  // namespace kinglet::cli::hub
