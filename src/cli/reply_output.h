// Runs a reply to its end, and prints it as it is written or as one JSON object afterwards.
#pragma once

#include <optional>

#include "base/function_ref.h"
#include "kinglet/cache.h"
#include "kinglet/model.h"
#include "kinglet/reply.h"

namespace kinglet::cli {

// Ctrl-C cancels the reply and leaves interrupted() set. The caller looks at the reply's status.
void print_reply(const Model& model, Reply& reply, bool json, FunctionRef<CacheStatus()> cache_status,
                 std::optional<bool> rebuilt = std::nullopt);

// For a command that gives one reply and ends: an error or a cancel is its failure.
void conclude_only_reply(const Reply& reply, const ReplyOptions& options, bool json);

}  // namespace kinglet::cli
