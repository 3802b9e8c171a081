#include "cli/messages_file.h"

#include "base/error.h"
#include "base/json_value.h"
#include "cli/text_input.h"
#include "cli/tool_files.h"

namespace kinglet::cli {
namespace {

// A string, or a list of parts that are all text.
std::string content_of(const Json& message, const std::string& name) {
  if (!message.contains("content") || !message["content"].is_array())
    return text_field(message, "content", name);
  std::string content;
  for (const Json& part : message["content"]) content += text_field(part, "text", name + ": each part");
  return content;
}

Message to_message(const Json& object, const std::string& name) {
  const bool is_sharegpt = object.contains("from") && !object.contains("role");
  const std::string written = text_field(object, is_sharegpt ? "from" : "role", name);
  std::string role = lower_case(written);
  if (is_sharegpt && role == "human") role = "user";
  if (is_sharegpt && role == "gpt") role = "assistant";
  if (role != "system" && role != "user" && role != "assistant" && role != "tool") {
    fail(ErrorCode::kInvalidArgument, "{} has the role \"{:.40}\". Use system, user, assistant or tool.",
         name, written);
  }
  if (is_sharegpt) return {role, text_field(object, "value", name)};
  Message message = {role, ""};
  if (is_given(object, "tool_calls")) message.tool_calls = to_calls(object["tool_calls"], name);
  if (message.tool_calls.empty() || is_given(object, "content")) message.content = content_of(object, name);
  if (role == "tool") message.tool_call_id = id_field(object, "tool_call_id", name);
  for (const char* key : {"thinking", "reasoning_content"}) {
    if (is_given(object, key)) message.thinking = text_field(object, key, name);
  }
  return message;
}

}  // namespace

bool is_given(const Json& object, const char* key) {
  if (!object.contains(key)) return false;
  const Json& value = object[key];
  return value.is_string() ? !value.get_ref<const std::string&>().empty() : !value.empty();
}

std::string text_field(const Json& object, const char* key, const std::string& name) {
  if (!object.contains(key) || !object[key].is_string()) {
    fail(ErrorCode::kInvalidArgument, "{} needs a \"{}\" that is a string", name, key);
  }
  return object[key].get<std::string>();
}

std::string id_field(const Json& object, const char* key, const std::string& name) {
  if (!is_given(object, key)) return "";
  return object[key].is_number_integer() ? object[key].dump() : text_field(object, key, name);
}

const Json& message_list(const Json& conversation) {
  for (const char* key : {"messages", "conversations"}) {
    if (conversation.contains(key)) return conversation[key];
  }
  return conversation;  // NOLINT(bugprone-return-const-ref-from-parameter): the caller keeps it
}

std::vector<Message> to_messages(const Json& conversation, const std::string& name) {
  if (is_given(conversation, "system")) {
    fail(ErrorCode::kInvalidArgument, R"({} has "system" beside its messages. Make it the first message.)",
         name);
  }
  const Json& list = message_list(conversation);
  if (!list.is_array() || list.empty()) {
    fail(ErrorCode::kInvalidArgument,
         R"({} holds no messages. Write a list such as [{{"role": "user", "content": "Hello"}}].)", name);
  }
  std::vector<Message> messages;
  for (const Json& object : list) {
    messages.push_back(to_message(object, fmt::format("{}: message {}", name, messages.size() + 1)));
  }
  return messages;
}

MessagesFile read_messages(const std::filesystem::path& path) {
  const Json file = parse_json(read_text_file(path, LineEnds::kKeep), path.string());
  return {to_messages(file, path.string()),
          is_given(file, "tools") ? to_tools(file["tools"], path.string()) : std::vector<Tool>()};
}

}  // namespace kinglet::cli
