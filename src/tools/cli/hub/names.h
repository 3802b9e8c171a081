// Validates names from users and servers that become parts of paths and URLs. Valid names need no escaping in
// either, and allow no path traversal.
#pragma once

#include <string_view>

namespace kinglet::cli::hub {

bool is_repo_name(std::string_view name);  // "owner/model"
bool is_commit(std::string_view name);
bool is_etag(std::string_view name);
bool is_shard_name(std::string_view name);

}  // namespace kinglet::cli::hub
