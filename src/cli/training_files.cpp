#include "cli/training_files.h"

#include <algorithm>

#include "base/error.h"
#include "base/json_value.h"
#include "cli/json_lines.h"
#include "cli/messages_file.h"
#include "cli/preference_record.h"
#include "cli/text_input.h"

namespace kinglet::cli {
namespace {

constexpr std::string_view kBlank = " \t\n";

struct Reading {
  Wanted wanted;
  TrainingFiles files{};
};

// Ignoring these would teach what the file says not to, or a reply without what it answers.
void refuse_other_meanings(const Json& object, const std::string& name) {
  const auto refuse = [&](const char* key) {
    fail(ErrorCode::kUnsupported,
         R"({} has "{}", which training does not follow. Write only the messages to learn from.)", name, key);
  };
  for (const char* key : {"weight", "train", "loss", "label"}) {
    if (object.contains(key) && (object[key] == false || (object[key].is_number() && object[key] != 1)))
      refuse(key);
  }
  for (const char* key : {"history", "context"}) {
    if (is_given(object, key)) refuse(key);
  }
}

std::vector<Message> chat_in(const Json& record, const std::string& name, Wanted wanted) {
  refuse_other_meanings(record, name);
  if (wanted == Wanted::kRequests && record.contains("turns")) {  // the user's alone, as in MT-Bench
    const Json& turns = record["turns"];
    if (!turns.is_array() || turns.empty() || !turns[0].is_string())
      fail(ErrorCode::kInvalidArgument, R"({} needs "turns" to be a list of strings)", name);
    return {{"user", turns[0].get<std::string>()}};
  }
  if (const Json& list = message_list(record); list.is_array()) {
    for (const Json& message : list) {
      refuse_other_meanings(message, name);
    }
    if (is_given(record, "tools")) {
      fail(ErrorCode::kUnsupported,
           R"({} has "tools", which training would leave out. Describe them in the system message.)", name);
    }
    return to_messages(record, name);
  }
  const bool is_alpaca = record.contains("instruction");
  if (!is_alpaca && !record.contains("prompt")) {
    fail(
        ErrorCode::kInvalidArgument,
        R"({} needs a list of "messages", a "text", a "prompt" and "completion", or an "instruction" and "output")",
        name);
  }
  const auto optional = [&](const char* key) {
    return record.contains(key) && !record[key].is_null() ? text_field(record, key, name) : "";
  };
  std::string question = text_field(record, is_alpaca ? "instruction" : "prompt", name);
  if (const std::string input = optional("input"); !input.empty()) question += "\n\n" + input;
  std::vector<Message> chat = {{"user", question}};
  const char* const reply =
      record.contains("chosen") && !record.contains("completion") ? "chosen" : "completion";
  if (wanted == Wanted::kReplies)
    chat.push_back({"assistant", text_field(record, is_alpaca ? "output" : reply, name)});
  if (const std::string system = optional("system"); !system.empty())
    chat.insert(chat.begin(), {"system", system});
  return chat;
}

void add_record(const Json& record, const std::string& name, Reading& reading) {
  TrainingFiles& files = reading.files;
  if (reading.wanted == Wanted::kPreferences) {
    refuse_other_meanings(record, name);
    return files.preferences.push_back(to_preference(record, name));
  }
  if (record.contains("text") && !message_list(record).is_array() && !record.contains("instruction") &&
      !record.contains("prompt") && !record.contains("role")) {
    files.data.texts.push_back(text_field(record, "text", name));
    return;
  }
  std::vector<Message> chat = chat_in(record, name, reading.wanted);
  if (reading.wanted == Wanted::kRequests) {
    while (!chat.empty() && chat.back().role == "assistant") chat.pop_back();
    if (chat.empty()) fail(ErrorCode::kInvalidArgument, "{} has no request to answer", name);
  } else if (std::none_of(chat.begin() + 1, chat.end(),
                          [](const Message& message) { return message.role == "assistant"; }))
    fail(ErrorCode::kInvalidArgument, "{} has no reply from the assistant, which is what is learnt", name);
  files.data.chats.push_back(std::move(chat));
  files.chat_names.push_back(name);
  const bool has_category = record.contains("category") && record["category"].is_string();
  files.categories.push_back(has_category ? record["category"].get<std::string>() : "");
}

void add_list(const Json& list, const std::string& path, Reading& reading) {
  if (!list.is_array() || (!list.empty() && (list[0].contains("role") || list[0].contains("from"))))
    return add_record(list, path, reading);
  for (std::size_t index = 0; index < list.size(); ++index)
    add_record(list[index], fmt::format("{}: entry {}", path, index + 1), reading);
}

bool opens_an_object(std::string_view content) {
  const std::size_t brace = content.find_first_not_of(" \t\n[");
  if (brace == std::string_view::npos || content[brace] != '{') return false;
  const std::size_t quote = content.find_first_not_of(kBlank, brace + 1);
  return quote != std::string_view::npos && content[quote] == '"';
}

void add_file(const std::string& path, Reading& reading) {
  const std::string text = read_text_file(path, LineEnds::kUnix);
  const std::size_t start = text.find_first_not_of(kBlank);
  if (start == std::string::npos) fail(ErrorCode::kInvalidArgument, "{} is empty", path);
  const std::string_view content =
      std::string_view(text).substr(start, text.find_last_not_of(kBlank) + 1 - start);
  const std::string extension = lower_case(std::filesystem::path(path).extension().string());
  const bool says_lines = extension == ".jsonl" || extension == ".ndjson";
  if (!says_lines && extension != ".json" && !opens_an_object(content)) {
    if (reading.wanted == Wanted::kPreferences)
      fail(ErrorCode::kInvalidArgument,
           R"({} is not JSON. Each line needs a "prompt", a "chosen" and a "rejected".)", path);
    reading.files.data.texts.emplace_back(content);
    return;
  }
  // One document over several lines starts with a line that is not one in itself.
  const std::string_view first_line = content.substr(0, content.find('\n'));
  const bool is_document = first_line == content ? content.starts_with('[') : !Json::accept(first_line);
  if (is_document && (!says_lines || Json::accept(content)))
    return add_list(parse_json(text, path), path, reading);
  for_each_json_line(text, path,
                     [&](const Json& record, const std::string& name) { add_record(record, name, reading); });
}

}  // namespace

TrainingFiles read_training_files(const std::vector<std::string>& paths, Wanted wanted) {
  Reading reading = {wanted};
  for (const std::string& path : paths) add_file(path, reading);
  return std::move(reading.files);
}

}  // namespace kinglet::cli
