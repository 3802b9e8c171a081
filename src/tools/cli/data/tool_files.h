// Schemas, tools and calls as OpenAI's API and transformers write them in JSON.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "kinglet/types.h"

namespace kinglet::cli {

// Both check what they read, so that a fault is told with the file's name and before any model is loaded.
std::string read_schema(const std::filesystem::path& path);
std::vector<Tool> read_tools(const std::filesystem::path& path);

// With the spaces that Python's json.dumps() writes, as models have seen JSON in training.
std::string dump_as_python(const Json& value);

// Errors start with `name`.
void require_enforceable(std::span<const Tool> tools, const std::string& name);
std::vector<Tool> to_tools(const Json& list, const std::string& name);
std::vector<ToolCall> to_calls(const Json& list, const std::string& name);

}  // namespace kinglet::cli
