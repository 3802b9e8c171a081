// A conversation in a JSON file: a list of {"role", "content"} objects, alone or under "messages".
// ShareGPT's names for the same things work too.
#pragma once

#include <filesystem>
#include <vector>

#include "base/json.h"
#include "kinglet/types.h"

namespace kinglet::cli {

// The list inside a conversation, or the conversation itself.
const Json& message_list(const Json& conversation);

// Whether it is there, and neither null nor empty.
bool is_given(const Json& object, const char* key);

// Errors start with `name`.
std::vector<Message> to_messages(const Json& conversation, const std::string& name);
std::string text_field(const Json& object, const char* key, const std::string& name);
// A string or a whole number, as text. Empty if it is not given.
std::string id_field(const Json& object, const char* key, const std::string& name);

struct MessagesFile {
  std::vector<Message> messages;  // never empty
  std::vector<Tool> tools;
};

MessagesFile read_messages(const std::filesystem::path& path);

}  // namespace kinglet::cli
