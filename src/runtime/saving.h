// Saves and restores a Chat or Session with its KV cache. Restoring checks everything before any change.
#pragma once

#include <filesystem>

#include "kinglet/state.h"
#include "runtime/conversation.h"

namespace kinglet::runtime {

void save(Conversation& conversation, const std::filesystem::path& path);
void save(Conversation& conversation, const StateWriter& write);
Restored restore(Conversation& conversation, const std::filesystem::path& path);
Restored restore(Conversation& conversation, const StateReader& read);

}  // namespace kinglet::runtime
