// One record of a data file, in the forms that trainers and data sets use. docs/training.md lists them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "kinglet/trainer.h"

namespace kinglet::cli {

// Whether a key, in lower case, means something in a record.
bool is_record_field(std::string_view key);
bool is_flag_field(std::string_view key);  // one that says whether to learn from it

bool is_text_record(const Json& record);

struct ChatRecord {
  std::vector<Message> messages;
  TrainingChatOptions options{};
};

// Errors start with `name`.
ChatRecord to_chat(const Json& record, const std::string& name);     // with a reply to learn
ChatRecord to_request(const Json& record, const std::string& name);  // up to its last reply
Preference to_preference(const Json& record, const std::string& name);

}  // namespace kinglet::cli
