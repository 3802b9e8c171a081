#include "tools/cli/data/training_files.h"

#include <charconv>

#include "base/json_value.h"
#include "base/strings.h"
#include "tools/cli/data/file_formats.h"
#include "tools/cli/data/json_lines.h"
#include "tools/cli/data/messages_file.h"
#include "tools/cli/data/records.h"
#include "tools/cli/data/table_file.h"
#include "tools/cli/data/text_input.h"
#include "train/rendered_text.h"

namespace kinglet::cli {
namespace {

constexpr std::string_view kBlank = " \t\n";

void add_text(std::string text, const std::string& name, RecordKind kind, TrainingFiles& files) {
  if (kind == RecordKind::kRequests) with_error_prefix(name, [&] { train::refuse_rendered_chat(text); });
  files.data.texts.push_back(std::move(text));
  files.text_names.push_back(name);
}

// Records exported from a spreadsheet often have capitalized keys.
Json with_lower_case_keys(Json record) {
  if (!record.is_object()) return record;
  Json renamed = Json::object();
  for (const auto& item : record.items()) {
    const std::string key = lower_case(item.key());
    if (key != item.key() && is_record_field(key) && !record.contains(key)) renamed[key] = item.value();
  }
  record.update(renamed);
  return record;
}

void add_record(const Json& given, const std::string& name, RecordKind kind, TrainingFiles& files) {
  const Json record = with_lower_case_keys(given);
  if (kind == RecordKind::kPreferences) return files.preferences.push_back(to_preference(record, name));
  if (is_text_record(record)) return add_text(text_field(record, "text", name), name, kind, files);
  auto [messages, options] = (kind == RecordKind::kRequests ? to_request : to_chat)(record, name);
  if (!options.tools.empty() || options.thinking || !options.masked.empty() || options.is_completion)
    files.data.chat_options[files.data.chats.size()] = std::move(options);
  files.data.chats.push_back(std::move(messages));
  files.chat_names.push_back(name);
  const bool has_category = record.contains("category") && record["category"].is_string();
  files.categories.push_back(has_category ? record["category"].get<std::string>() : "");
}

void add_document(const Json& document, const std::string& path, RecordKind kind, TrainingFiles& files) {
  if (!document.is_array() || (!document.empty() && is_message(document[0])))
    return add_record(document, path, kind, files);
  if (document.empty()) fail(ErrorCode::kInvalidArgument, "{} holds no records", path);
  for (std::size_t index = 0; index < document.size(); ++index)
    add_record(document[index], fmt::format("{}: entry {}", path, index + 1), kind, files);
}

bool opens_an_object(std::string_view content) {
  const std::size_t brace = content.find_first_not_of(" \t\n[");
  if (brace == std::string_view::npos || content[brace] != '{') return false;
  const std::size_t quote = content.find_first_not_of(kBlank, brace + 1);
  return quote != std::string_view::npos && content[quote] == '"';
}

void add_file(const std::string& path, RecordKind kind, TrainingFiles& files) {
  refuse_by_extension(path);
  const std::string text = read_text_file(path, LineEnds::kUnix, refuse_by_content);
  if (text.find('\0') != std::string::npos)
    fail(ErrorCode::kUnsupported, "{} has NUL bytes, so it is a binary file. Give plain text, JSON or CSV.",
         path);
  const std::string_view content = trim(text, kBlank);
  if (content.empty()) fail(ErrorCode::kInvalidArgument, "{} is empty", path);
  const std::string extension = lower_case(std::filesystem::path(path).extension().string());
  const auto add = [&](const Json& record, const std::string& name) {
    add_record(record, name, kind, files);
  };
  const bool has_jsonl_extension = extension == ".jsonl" || extension == ".ndjson";
  if (!has_jsonl_extension && extension != ".json" && !opens_an_object(content)) {
    if (extension == ".csv" || extension == ".tsv" || extension == ".tab" || starts_with_header(content))
      return for_each_row(text, path, add);
    if (kind == RecordKind::kPreferences)
      fail(ErrorCode::kInvalidArgument,
           R"({} is not JSON or CSV. Each record needs a "prompt", a "chosen" and a "rejected".)", path);
    return add_text(std::string(content), path, kind, files);
  }
  // Tells one JSON document from JSON Lines: a multi-line document's first line is not valid JSON alone.
  const std::string_view first_line = content.substr(0, content.find('\n'));
  const bool is_document = first_line == content ? content.starts_with('[') : !Json::accept(first_line);
  if (is_document && (!has_jsonl_extension || Json::accept(content)))
    return add_document(parse_json(text, path), path, kind, files);
  for_each_json_line(text, path, add);
}

}  // namespace

TrainingFiles read_training_files(const std::vector<std::string>& paths, RecordKind kind) {
  TrainingFiles files;
  for (const std::string& path : paths) add_file(path, kind, files);
  return files;
}

void fail_with_record_location(const TrainingFiles& files, const Failure& failure) {
  const std::string_view message = failure.what();
  const bool is_chat = message.starts_with("chat ");
  const std::vector<std::string>& names = is_chat ? files.chat_names : files.text_names;
  if (is_chat || message.starts_with("text ")) {
    std::size_t number = 0;
    const char* const rest = std::from_chars(message.data() + 5, message.data() + message.size(), number).ptr;
    if (number >= 1 && number <= names.size()) throw Failure(failure.code(), names[number - 1] + rest);
  }
  throw failure;
}

}  // namespace kinglet::cli
