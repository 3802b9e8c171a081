// Converts one dataset record (Alpaca, ShareGPT, TRL, OpenAI...) to a chat, a request or a preference pair.
// docs/reference/training-data.md lists the formats.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "kinglet/trainer.h"

namespace kinglet::cli {

// Whether a lowercase key is a recognized record field.
bool is_record_field(std::string_view key);
bool is_loss_mask_field(std::string_view key);  // a field that can exclude the record from training

bool is_text_record(const Json& record);

struct ChatRecord {
  std::vector<Message> messages;
  TrainingChatOptions options{};
};

// Errors start with `name`.
ChatRecord to_chat(const Json& record, const std::string& name);     // must have a reply to train on
ChatRecord to_request(const Json& record, const std::string& name);  // without its last reply
Preference to_preference(const Json& record, const std::string& name);

}  // namespace kinglet::cli
