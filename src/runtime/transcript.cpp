#include "runtime/transcript.h"

#include <algorithm>
#include <iterator>
#include <optional>

#include "base/error.h"
#include "runtime/sequence.h"
#include "text/grammar/grammar.h"
#include "text/utf8.h"

namespace kinglet::runtime {
namespace {

using text::if_template_allows;
using text::is_system;

text::ChatTemplate template_of(const Engine& engine) {
  const format::ModelDescription& description = engine.description();
  if (!description.chat_template) {
    fail(ErrorCode::kTemplate, "{} has no chat template. Pack it again with --chat-template.",
         engine.file().name());
  }
  try {
    text::ChatTemplate parsed(*description.chat_template, description.special_tokens);
    parsed.check_renders_messages();
    return parsed;
  } catch (const Failure& failure) {
    fail(failure.code(), "{}. Pack the model again with --chat-template.", failure.what());
  }
}

std::vector<Tool> checked(const Engine& engine, std::vector<Tool> tools, Transcript::CallSource calls) {
  if (calls == Transcript::CallSource::kSampled)
    text::grammar::compile("", tools, ToolChoice::kAuto, "", *engine.chat_format().calls);
  for (const Tool& tool : tools) {
    text::require_utf8(tool.name, "the name of a tool");
    text::require_utf8(tool.description, "the description of " + tool.name);
  }
  return tools;
}

}  // namespace

void check_messages(std::span<const Message> messages, std::size_t earlier) {
  for (const Message& message : messages) {
    ++earlier;
    if (!is_system(message) && message.role != "user" && message.role != "assistant" &&
        message.role != "tool") {
      fail(ErrorCode::kInvalidArgument,
           "the role of message {} must be system, user, assistant or tool, in lower case", earlier);
    }
    const std::string name = fmt::format("message {}", earlier);
    if (message.role != "assistant" && (!message.thinking.empty() || !message.tool_calls.empty()))
      fail(ErrorCode::kInvalidArgument, "{} has thinking or tool calls, but is not the assistant's", name);
    if (message.role != "tool" && !message.tool_call_id.empty())
      fail(ErrorCode::kInvalidArgument, "{} has a tool_call_id, but its role is not tool", name);
    text::require_utf8(message.tool_call_id, name);
    text::require_utf8(message.content, name);
    text::require_utf8(message.thinking, name);
    for (const ToolCall& call : message.tool_calls) {
      text::require_utf8(call.name, name);
      text::require_utf8(call.arguments, name);
      text::require_utf8(call.id, name);
    }
  }
}

Transcript::Transcript(const Engine& engine, const std::vector<Tool>& tools, std::optional<bool> thinking,
                       CallSource calls)
    : tokenizer_(&engine.tokenizer()),
      writer_(std::make_shared<text::PromptWriter>(template_of(engine), *tokenizer_,
                                                   checked(engine, tools, calls), thinking)) {}

void Transcript::apply(HistoryEdit edit) {
  const std::size_t size = edit.kept + edit.added.size();
  if (size > messages_.capacity()) messages_.reserve(std::max(size, 2 * messages_.capacity()));
  messages_.resize(edit.kept);
  std::ranges::move(edit.added, std::back_inserter(messages_));
}

text::EncodedPrompt Transcript::encode(std::size_t kept, std::span<const Message> added,
                                       Ending ending) const {
  return encode(kept, added, ending, date_, Gaps::kRefuse);
}

text::EncodedPrompt Transcript::encode(std::size_t kept, std::span<const Message> added, Ending ending,
                                       LocalTime date, Gaps gaps) const {
  if (kept + added.size() == 0) fail(ErrorCode::kInvalidArgument, "there is no message to answer");
  check_messages(added, kept);
  const std::span<const Message> earlier = messages().first(kept);
  if (!has_ids(earlier) && !has_ids(added))
    return tokenizer_->encode_chat(writer_->render(earlier, added, ending, date), last_prompt_);
  std::vector<Message> all(earlier.begin(), earlier.end());
  all.insert(all.end(), added.begin(), added.end());
  match_results(all, gaps);
  return tokenizer_->encode_chat(writer_->render({}, all, ending, date), last_prompt_);
}

// A history that opens with another message is a new conversation, of which the KV cache holds nothing yet.
LocalTime Transcript::date_for(const HistoryEdit& history) const {
  const auto first_stored = std::ranges::find_if_not(messages_, is_system);
  if (first_stored == messages_.end()) return LocalTime::now();
  if (static_cast<std::size_t>(first_stored - messages_.begin()) < history.kept) return date_;
  const auto first = std::ranges::find_if_not(history.added, is_system);
  return first != history.added.end() && *first == *first_stored ? date_ : LocalTime::now();
}

// Finds the rendered system prompt, or the template's default one, as the common prefix of two probe prompts.
std::vector<Token> Transcript::system_prefix(const HistoryEdit& history, LocalTime date) const {
  const auto kept = messages().first(history.kept);
  HistoryEdit probe = {
      .kept = static_cast<std::size_t>(std::ranges::find_if_not(kept, is_system) - kept.begin())};
  if (probe.kept == history.kept)
    probe.added.assign(history.added.begin(), std::ranges::find_if_not(history.added, is_system));
  probe.added.push_back({"user", ""});
  const auto ask = [&](const char* question) {
    probe.added.back().content = question;
    const auto encoded = if_template_allows(
        [&] { return encode(probe.kept, probe.added, Ending::kGenerationPrompt, date, Gaps::kAllow); });
    return encoded ? encoded->ids : std::vector<Token>();
  };
  std::vector<Token> prefix = ask("Hello");
  prefix.resize(shared_prefix(prefix, ask("Why?")));
  return prefix;
}

Prompt Transcript::prompt(const HistoryEdit& history, Ending ending) const {
  const LocalTime date = date_for(history);
  Prompt prompt = {.encoded = encode(history.kept, history.added, ending, date, Gaps::kRefuse), .date = date};
  prompt.system_tokens = shared_prefix(system_prefix(history, date), prompt.encoded.ids);
  return prompt;
}

Prompt Transcript::prompt_prefix(const HistoryEdit& history, std::optional<LocalTime> date) const {
  check_messages(history.added, history.kept);
  if (!date) date = date_for(history);
  std::vector<Token> system = system_prefix(history, *date);
  std::optional<text::EncodedPrompt> whole;
  if (!std::ranges::all_of(messages().first(history.kept), is_system) ||
      !std::ranges::all_of(history.added, is_system))
    whole = if_template_allows(
        [&] { return encode(history.kept, history.added, Ending::kGenerationPrompt, *date, Gaps::kAllow); });
  const int system_tokens = shared_prefix(system, whole ? whole->ids : system);
  return {whole ? std::move(*whole) : text::EncodedPrompt{std::move(system), {}}, system_tokens, *date};
}

}  // namespace kinglet::runtime
