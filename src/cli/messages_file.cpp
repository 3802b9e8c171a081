#include "cli/messages_file.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "cli/text_input.h"

namespace kinglet::cli {
namespace {

// Leaving these out would silently give the model another prompt than the file describes.
void refuse_tools(const Json& object, const char* key, const std::string& name) {
  if (object.contains(key) && !object[key].empty()) {
    fail(ErrorCode::kUnsupported, "{} has \"{}\", which is not supported yet. Remove it.", name, key);
  }
}

std::string text_field(const Json& message, const char* key, const std::string& name) {
  if (!message.contains(key) || !message[key].is_string()) {
    fail(ErrorCode::kInvalidArgument, "{} needs a \"{}\" that is a string", name, key);
  }
  return message[key].get<std::string>();
}

Message to_message(const Json& object, const std::string& name) {
  refuse_tools(object, "tool_calls", name);
  const std::string role = text_field(object, "role", name);
  if (role != "system" && role != "user" && role != "assistant" && role != "tool") {
    fail(ErrorCode::kInvalidArgument, "{} has the role \"{:.40}\". Use system, user, assistant or tool.",
         name, role);
  }
  return {role, text_field(object, "content", name)};
}

}  // namespace

std::vector<Message> read_messages(const std::filesystem::path& path) {
  const Json document = parse_json(read_text_file(path, LineEnds::kKeep), path.string());
  refuse_tools(document, "tools", path.string());
  if (document.contains("system")) {
    fail(ErrorCode::kInvalidArgument, R"({} has "system" beside its messages. Make it the first message.)",
         path.string());
  }
  const Json& list = document.contains("messages") ? document["messages"] : document;
  if (!list.is_array() || list.empty()) {
    fail(ErrorCode::kInvalidArgument,
         R"({} holds no messages. Write a list such as [{{"role": "user", "content": "Hello"}}].)",
         path.string());
  }
  std::vector<Message> messages;
  for (const Json& object : list) {
    messages.push_back(to_message(object, fmt::format("{}: message {}", path.string(), messages.size() + 1)));
  }
  return messages;
}

}  // namespace kinglet::cli
