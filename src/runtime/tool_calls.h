// Generates ids for tool calls, and matches tool results to their calls.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kinglet/types.h"

namespace kinglet::runtime {

// Each id is a hash of the call and `position`, its message's index in the history. So a seed reproduces the
// ids too, and a late result for a reply that was regenerated does not answer another call.
std::vector<ToolCall> with_ids(std::vector<ToolCall> calls, std::size_t position);

bool has_ids(std::span<const Message> messages);

// A gap is a call without a result before one with a result.
enum class Gaps { kRefuse, kAllow };

// Models pair results with calls by position. So this puts each run of results in the order of its calls, and
// gives each its call's id. It refuses an id that no waiting call has.
void match_results(std::span<Message> messages, Gaps gaps);

}  // namespace kinglet::runtime
