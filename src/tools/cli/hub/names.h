// Names from users and servers become parts of paths and URLs. Those that pass here need no escaping in
// either, and cannot lead out of a folder.
#pragma once

#include <string_view>

namespace kinglet::cli::hub {

bool is_repo_name(std::string_view name);  // "owner/model"
bool is_commit(std::string_view name);
bool is_etag(std::string_view name);
bool is_shard_name(std::string_view name);

}  // namespace kinglet::cli::hub
