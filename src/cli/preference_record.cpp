#include "cli/preference_record.h"

#include "base/error.h"
#include "base/json_value.h"
#include "cli/messages_file.h"

namespace kinglet::cli {
namespace {

// A string is one message with this role.
std::vector<Message> messages_at(const Json& record, const char* key, const char* role,
                                 const std::string& name) {
  if (record.contains(key) && record[key].is_array())
    return to_messages(record[key], fmt::format("{}: \"{}\"", name, key));
  return {{role, text_field(record, key, name)}};
}

std::string take_reply(std::vector<Message>& messages, const std::string& name) {
  if (messages.back().role != "assistant" || !messages.back().tool_calls.empty())
    fail(ErrorCode::kInvalidArgument,
         R"({}: "chosen" and "rejected" must each end with the assistant's text)", name);
  std::string reply = std::move(messages.back().content);
  messages.pop_back();
  return reply;
}

}  // namespace

Preference to_preference(const Json& record, const std::string& name) {
  std::vector<Message> chosen = messages_at(record, "chosen", "assistant", name);
  std::vector<Message> rejected = messages_at(record, "rejected", "assistant", name);
  Preference preference = {{}, take_reply(chosen, name), take_reply(rejected, name)};
  if (chosen != rejected)
    fail(ErrorCode::kInvalidArgument, R"({}: "chosen" and "rejected" may differ only in their last message)",
         name);
  const bool has_prompt = chosen.empty();
  preference.messages = has_prompt ? messages_at(record, "prompt", "user", name) : std::move(chosen);
  if (has_prompt && is_given(record, "input") && preference.messages.back().role == "user")
    preference.messages.back().content += "\n\n" + text_field(record, "input", name);
  if (is_given(record, "system") && preference.messages.front().role != "system")
    preference.messages.insert(preference.messages.begin(), {"system", text_field(record, "system", name)});
  return preference;
}

}  // namespace kinglet::cli
