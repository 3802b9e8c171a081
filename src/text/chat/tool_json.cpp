#include "text/chat/tool_json.h"

#include "base/error.h"
#include "base/json_value.h"
#include "text/grammar/grammar.h"

namespace kinglet::text {
namespace {

Json function_entry(Json function) { return {{"type", "function"}, {"function", std::move(function)}}; }

}  // namespace

std::shared_ptr<const Json> tools_to_json(std::span<const Tool> tools) {
  Json list = Json::array();
  for (const Tool& tool : tools) {
    const Json parameters = parse_json(tool.parameters.empty() ? grammar::kNoParameters : tool.parameters,
                                       "the schema of " + tool.name);
    list.push_back(
        function_entry({{"name", tool.name}, {"description", tool.description}, {"parameters", parameters}}));
  }
  return std::make_shared<Json>(std::move(list));
}

Json calls_to_json(std::span<const ToolCall> calls) {
  Json list = Json::array();
  for (const ToolCall& call : calls) {
    const auto parsed = if_succeeds([&] { return parse_json(call.arguments, call.name); });
    list.push_back(
        function_entry({{"name", call.name}, {"arguments", parsed ? *parsed : Json(call.arguments)}}));
    if (!call.id.empty()) list.back()["id"] = call.id;
  }
  return list;
}

}  // namespace kinglet::text
