// A conversation in a JSON file: a list of {"role", "content"} objects, alone or under "messages".
#pragma once

#include <filesystem>
#include <vector>

#include "kinglet/types.h"

namespace kinglet::cli {

// Never empty.
std::vector<Message> read_messages(const std::filesystem::path& path);

}  // namespace kinglet::cli
