// Tools and their calls in the JSON layout that transformers passes to a chat template.
#pragma once

#include <memory>
#include <span>

#include "base/json.h"
#include "kinglet/types.h"

namespace kinglet::text {

std::shared_ptr<const Json> tools_to_json(std::span<const Tool> tools);

// A call's arguments become an object, or stay a string if they are not JSON.
Json calls_to_json(std::span<const ToolCall> calls);

}  // namespace kinglet::text
